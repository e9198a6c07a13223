// Find stored memes by words, by an image or by another meme, and judge several of them at once.
import { cards, figure, grid, isShown, setShown, showAllButton, thumbnails } from "./cards.js";
import { address, button, counted, form, h, heading, hint, memeLink, nameOf, quoted, select } from "./dom.js";
import { action } from "./screen.js";
import { act, request, say } from "./service.js";
import { cast, stepsOf, undo } from "./votes.js";

const COUNT = 24;
const MAX_UPLOAD = 10e6; // bytes, which every browser keeps in its history
const SLOW = { patience: 60000 }; // an image has to be read and encoded first
const WAYS = [["text", "in the meme's text"], ["image", "in what the image shows"], ["id", "as an id or a user"]];

// Opens a search for this file. A file can't stand in an address, so it is kept in the tab's history.
function searchByImage(file) {
  if (!file) return;
  if (file.size > MAX_UPLOAD) {
    return say(`That file is too large to search with: the limit is ${MAX_UPLOAD / 1e6} MB.`, "failed");
  }
  const reader = new FileReader();
  reader.onerror = () => say("That file can't be read.", "failed");
  reader.onload = () => {
    history.pushState({ image: reader.result }, "", address("search", { upload: file.name || "image" }));
    dispatchEvent(new Event("hashchange"));
  };
  reader.readAsDataURL(file);
}

// Returns the form for searching by words, and the place to drop an image.
function searchForm(query) {
  const words = h(
    "input",
    { id: "words", type: "search", required: true, value: query.text ?? "", placeholder: "Words", ariaLabel: "Words" },
  );
  const by = select("Where", WAYS, query.by);
  const submit = () => {
    location.hash = address("search", { text: words.value.trim(), by: by.value });
  };
  const file = h(
    "input",
    { id: "file", type: "file", accept: "image/*", onchange: () => searchByImage(file.files[0]) },
  );
  const drop = h("label", { id: "drop" }, "Or choose or drop an image", file);
  drop.ondrop = (event) => searchByImage(event.dataTransfer.files[0]);
  return h("div", { className: "row" }, form(submit, words, by, h("button", { className: "primary" }, "Search")), drop);
}

// Decodes a base64 `data:` address into a file that can be uploaded.
function asFile(dataAddress) {
  const bytes = atob(dataAddress.slice(dataAddress.indexOf(",") + 1));
  return new File([Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))], "upload");
}

// Returns the request's fields, with a title and an image that show what they ask for. Null without a query.
async function describe(query) {
  if (query.upload) {
    const image = history.state?.image;
    if (!image) return { title: ["This tab no longer has ", quoted(query.upload), ". Choose it again."] };
    return {
      fields: { image: asFile(image), by: "image" },
      title: ["Memes like your image ", quoted(query.upload)],
      image,
    };
  }
  if (query.id) {
    const [image] = await thumbnails([query]);
    return { fields: nameOf(query), title: ["Memes like ", memeLink(query)], image };
  }
  if (!query.text) return null;
  if (query.by === "id") {
    return { fields: { words: query.text }, title: ["Memes with the id or the user ", quoted(query.text)] };
  }
  const [by, way] = WAYS.find(([key]) => key === query.by) ?? WAYS[0];
  return { fields: { text: query.text, by }, title: ["Memes like ", quoted(query.text), ` ${way}, the nearest first`] };
}

// Returns the memes that these fields find: by id or user if they have `words`, and else by similarity.
async function find(fields) {
  if (fields.words) return request("page/find", fields);
  const body = new FormData();
  for (const [key, value] of Object.entries({ ...fields, k: 100 })) body.append(key, value);
  const { neighbours } = await request("similar", body, SLOW);
  return neighbours;
}

// Returns these memes with their verdicts. Copies share a verdict, so the first stands for them all.
async function withVerdicts(neighbours) {
  const firsts = new Map();
  for (const meme of await request("page/summaries", neighbours.map(nameOf))) {
    if (!firsts.has(meme.content)) firsts.set(meme.content, meme);
  }
  return [...firsts.values()];
}

// Returns cards with checkboxes, and functions that select all and return the selected memes. To select a meme shows
// it, so that none is judged unseen. `changed` is called after each change.
async function selectable(memes, changed) {
  const boxes = memes.map(() => h("input", { type: "checkbox" }));
  const caption = (meme) => {
    const box = boxes[memes.indexOf(meme)];
    return h("label", { className: "select" }, box, "Select");
  };
  const figures = await cards(memes, caption);
  const setSelected = (place, isSelected) => {
    boxes[place].checked = isSelected;
    if (isSelected) setShown(figures[place], true);
    changed();
  };
  boxes.forEach((box, place) => (box.onchange = () => setSelected(place, box.checked)));
  const selectAll = () => {
    const selects = !boxes.every((box) => box.checked);
    boxes.forEach((_, place) => setSelected(place, selects));
  };
  return { figures, selectAll, selected: () => memes.filter((_, place) => boxes[place].checked) };
}

// Draws the Search view, with the results of the query if there is one.
export function search(screen, query) {
  const top = [
    heading("Search", "Find stored memes by their words, by an id or a user, or by an image."),
    searchForm(query),
  ];
  const shown = new Set(); // the contents that stay unblurred when the results are drawn again
  const view = address("search", query); // so that Undo reaches only what was done to these results
  let count = COUNT;
  screen.show(top);

  async function drawResults(asked, neighbours) {
    const all = await withVerdicts(neighbours);
    const memes = all.slice(0, count);
    const results = await selectable(memes, () => screen.showActions(actions()));
    results.figures.forEach((card, place) => {
      const { content } = memes[place];
      setShown(card, shown.has(content));
      card.addEventListener("toggle", () => {
        if (isShown(card)) shown.add(content);
        else shown.delete(content);
      });
    });
    const redraw = () => screen.load(() => drawResults(asked, neighbours));
    const judge = (vote) => async () => {
      if (!results.selected().length) return say("Select some memes first.", "warning");
      await cast(view, results.selected(), { vote });
      await redraw();
    };
    const back = async () => (await undo(view)) && redraw();
    const actions = () => {
      const { length } = results.selected();
      const which = length ? ` ${counted(length, "meme")}` : "";
      const ariaDisabled = String(!length);
      return [
        action("a", length && length === memes.length ? "Select none" : "Select all", results.selectAll),
        action("1", `Remove${which}`, () => act(judge("remove")), { className: "remove", ariaDisabled }),
        action("0", `Clear${which}`, () => act(judge("clear")), { className: "clear", ariaDisabled }),
        stepsOf(view).length > 0 && action("u", "Undo", () => act(back)),
      ];
    };
    const resultGrid = memes.length ? grid(results.figures) : h("p", { className: "empty" }, "No meme was found.");
    const showMore = () => {
      count += COUNT;
      redraw();
    };
    const moreButton = button("Show more results", showMore, { id: "more" });
    const more = all.length > count && h("div", { className: "row" }, moreButton);
    screen.show([top, asked, h("div", { id: "results" }, showAllButton(results.figures), resultGrid, more)], actions());
  }

  return screen.load(async () => {
    const described = await describe(query);
    if (!described) return screen.show(top);
    const image = described.image && figure(described.image, {});
    const asked = h("div", { id: "asked" }, image, h("h2", {}, described.title));
    screen.show([top, asked, described.fields && hint("Searching…")]);
    if (!described.fields) return;
    try {
      await drawResults(asked, await find(described.fields));
    } catch (error) {
      if (error.status !== 422) throw error;
      screen.show([top, asked, h("p", { className: "empty" }, error.message)]);
    }
  });
}
