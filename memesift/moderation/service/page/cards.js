// A meme, blurred until it is shown, and its verdict.
import { button, capitalised, counted, h, memeLink, nameOf, quoted } from "./dom.js";
import { request } from "./service.js";

export function verdictChip({ verdict, label }) {
  if (verdict) return h("span", { className: `chip ${verdict.replaceAll(" ", "-")}` }, capitalised(verdict));
  return h("span", { className: "chip none" }, label ? `Example: ${capitalised(label)}` : "No verdict");
}

export function voteText({ rater, vote, settles, bank }) {
  if (!vote) return [h("bdi", {}, rater), " took the vote back"];
  const verb = settles ? "settled it as" : "voted";
  return [h("bdi", {}, rater), ` ${verb} ${capitalised(vote)}`, bank && [", and put it into the bank ", quoted(bank)]];
}

export function setShown(figure, isShown) {
  figure.classList.toggle("veiled", !isShown);
  figure.dispatchEvent(new Event("toggle"));
}

export const isShown = (figure) => !figure.classList.contains("veiled");

export function figure(image, { text, post }, ...caption) {
  const picture = image ? h("img", { src: image, alt: "The meme" }) : h("span", { className: "absent" }, "No image");
  const frame = h("div", { className: "frame", tabIndex: 0, role: "button", ariaLabel: "Show or blur" }, picture);
  const part = (title, words) => words && h("div", {}, h("small", {}, title), h("p", { className: "text", dir: "auto" }, words));
  const words = h("div", { className: "words" }, part("Text", text), part("Posted with it", post));
  const own = h("figure", { className: "veiled" }, frame, h("figcaption", {}, words, caption));
  frame.onclick = () => setShown(own, !isShown(own));
  frame.onkeydown = (event) => event.key === "Enter" && frame.click();
  words.onclick = () => setShown(own, true);
  return own;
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

export function showAllButton(figures) {
  const toggle = () => {
    const shows = !figures.every(isShown);
    for (const one of figures) setShown(one, shows);
  };
  const label = () => (figures.every(isShown) ? "Blur all" : "Show all");
  const own = button(label(), toggle, { className: "show-all" });
  for (const one of figures) one.addEventListener("toggle", () => (own.textContent = label()));
  return figures.length > 0 && own;
}
