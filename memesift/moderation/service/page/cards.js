// A card shows a meme with its verdict. The meme is blurred until someone shows it.
import { button, capitalised, counted, h, memeLink, nameOf, quoted } from "./dom.js";
import { request } from "./service.js";

// Returns a coloured tag with the meme's verdict, or else with its training label.
export function verdictChip({ verdict, label }) {
  if (verdict) return h("span", { className: `chip ${verdict.replaceAll(" ", "-")}` }, capitalised(verdict));
  return h("span", { className: "chip none" }, label ? `Example: ${capitalised(label)}` : "No verdict");
}

// Returns a phrase such as “Eve voted Remove”.
export function voteText({ rater, vote, settles, bank }) {
  if (!vote) return [h("bdi", {}, rater), " took the vote back"];
  const verb = settles ? "settled it as" : "voted";
  return [h("bdi", {}, rater), ` ${verb} ${capitalised(vote)}`, bank && [", and put it into the bank ", quoted(bank)]];
}

// Shows or blurs a figure, which then fires the event `toggle`.
export function setShown(figure, isShown) {
  figure.classList.toggle("veiled", !isShown);
  figure.dispatchEvent(new Event("toggle"));
}

export const isShown = (figure) => !figure.classList.contains("veiled");

// Returns a user's text under a title, or null if the text is empty.
function titledText(title, text) {
  if (!text) return null;
  return h("div", {}, h("small", {}, title), h("p", { className: "text", dir: "auto" }, text));
}

// Returns a blurred figure of a meme's image and words, which a click shows.
export function figure(image, { text, post }, ...caption) {
  const content = image ? h("img", { src: image, alt: "The meme" }) : h("span", { className: "absent" }, "No image");
  const frame = h("div", { className: "frame", tabIndex: 0, role: "button", ariaLabel: "Show or blur" }, content);
  const words = h("div", { className: "words" }, titledText("Text", text), titledText("Posted with it", post));
  const element = h("figure", { className: "veiled" }, frame, h("figcaption", {}, words, caption));
  frame.onclick = () => setShown(element, !isShown(element));
  frame.onkeydown = (event) => event.key === "Enter" && frame.click();
  words.onclick = () => setShown(element, true);
  return element;
}

export const thumbnails = (memes, options) => request("page/thumbnails", memes.map(nameOf), options);

// Returns a figure for each meme. `caption` gives what stands below its id and verdict.
export async function cards(memes, caption = () => null, options = {}) {
  const images = await thumbnails(memes, options);
  return memes.map((meme, place) => {
    const copies = meme.copies > 0 && h("small", {}, `and ${counted(meme.copies, "copy", "copies")}`);
    const title = h("div", { className: "title" }, verdictChip(meme), memeLink(meme), copies);
    return figure(images[place], meme, title, caption(meme));
  });
}

export const grid = (figures) => h("div", { className: "cards" }, figures);
export const list = (figures) => h("div", { className: "rows" }, figures);

// Returns a button that shows or blurs all these figures, or false if there are none.
export function showAllButton(figures) {
  const toggle = () => {
    const shows = !figures.every(isShown);
    for (const card of figures) setShown(card, shows);
  };
  const label = () => (figures.every(isShown) ? "Blur all" : "Show all");
  const toggleButton = button(label(), toggle, { className: "show-all" });
  for (const card of figures) card.addEventListener("toggle", () => (toggleButton.textContent = label()));
  return figures.length > 0 && toggleButton;
}
