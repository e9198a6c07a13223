// All views are built from these helpers. Users' text goes into the page only as text nodes.
export const $ = (selector) => document.querySelector(selector);

// Flattens the children and drops those that are false, null or empty, so that a part can be `condition && part`.
export const present = (children) => children.flat(Infinity).filter(Boolean);

// Returns a new element with these properties and children.
export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

// These read and write values that outlast a reload, but not the tab.
export const saved = (key, otherwise) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
export const save = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

export const nameOf = ({ dataset, id }) => ({ dataset, id });
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
export const quoted = (text) => ["“", h("bdi", {}, text), "”"];
export const hint = (...content) => h("p", { className: "hint" }, content);
export const notice = (...content) => h("p", { className: "notice" }, content);
export const panel = (title, ...content) => h("section", { className: "panel" }, h("h2", {}, title), content);
export const heading = (title, ...about) => h("div", { className: "heading" }, h("h1", {}, title), hint(about));

// Returns the address of a view, such as `#banks?bank=removed`. Empty parameters are left out.
export function address(view, parameters = {}) {
  const filled = Object.entries(parameters).filter(([, value]) => value);
  return filled.length ? `#${view}?${new URLSearchParams(filled)}` : `#${view}`;
}

export const link = (href, ...label) => h("a", { href }, label);
export const memeLink = (meme, label = h("bdi", {}, meme.id)) => link(address("meme", nameOf(meme)), label);

// Returns a link if the text is a plain web address, and else the text. The link shows where it really leads, and the
// site learns nothing of this page.
export function linkOrText(text) {
  const url = /^https?:\/\/\S+$/i.test(text) && URL.canParse(text) && new URL(text);
  if (!url || url.username || url.password) return h("bdi", {}, text);
  return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer", className: "outside" }, url.href);
}

// Returns a button that calls `work`. After a click it gives up the focus, so that Space shows the meme and does not
// press it again.
export function button(label, work, properties = {}) {
  const onclick = (event) => {
    if (event.detail) event.currentTarget.blur();
    work();
  };
  return h("button", { ...properties, type: "button", onclick }, label);
}

export function form(submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { onsubmit }, content);
}

// Returns a drop-down list of `[value, text]` options, with `value` selected.
export function select(label, options, value, onchange = null) {
  const choices = options.map(([key, text]) => h("option", { value: key }, text));
  const element = h("select", { ariaLabel: label, onchange }, choices);
  element.selectedIndex = Math.max(0, options.findIndex(([key]) => key === value));
  return element;
}

export function table(rows, head = null) {
  const top = head && h("tr", {}, head.map((cell) => h("th", {}, cell)));
  const body = rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))));
  return h("table", {}, top, body);
}

// Returns links to the first page of a view, and to the page that starts at `next`.
export function pager(view, query, next) {
  const first = query.start && link(address(view, { ...query, start: null }), "Back to the first");
  const older = next && link(address(view, { ...query, start: next }), "Older");
  return h("nav", { className: "row" }, first, older);
}

// Asks a question in a dialog, and resolves to whether the button labelled `yes` was pressed.
export function isConfirmed(question, yes) {
  const choices = [h("button", { value: "" }, "Cancel"), h("button", { value: "yes", className: "primary" }, yes)];
  const dialog = h("dialog", {}, h("p", {}, question), h("form", { method: "dialog", className: "row" }, choices));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
