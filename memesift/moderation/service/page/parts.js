// What all views share. Users' text goes into the page only as text nodes.
export const $ = (selector) => document.querySelector(selector);
export const SAID = { positive: "remove", negative: "clear", "not a meme": "not a meme", null: "took the vote back" };

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// The name outlasts the tab. The token, and each view's place, outlast only a reload.
export const saved = (key, otherwise) => JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
export const save = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));
export const rater = () => saved("rater", localStorage.getItem("rater"));

export function say(message, failed = false) {
  $("#status").textContent = message;
  $("#status").classList.toggle("failed", failed);
}

export async function request(address, body) {
  const headers = { Authorization: `Bearer ${saved("token", "")}` };
  if (!(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body ?? {});
  }
  const reply = await fetch(address, { method: "POST", headers, body }).catch(() => {
    throw new Error("The service can't be reached.");
  });
  if (reply.ok) return reply;
  const { detail } = await reply.json().catch(() => ({}));
  const message = reply.status === 401 ? "Enter the service's token." : (detail ?? `The service answered ${reply.status}.`);
  throw Object.assign(new Error(message), { status: reply.status, isGone: /^no meme in/.test(detail) });
}

export const post = async (route, body) => (await request(`labelling/${route}`, body)).json();
export const name = ({ dataset, id }) => ({ dataset, id });
export const address = (view, parameters) => `#${view}?${new URLSearchParams(parameters)}`;
export const link = (meme) => h("a", { href: address("meme", name(meme)) }, h("bdi", {}, meme.id));

export let team = { banks: {} };

export async function count() {
  team = await post("status", { rater: rater() });
  $("#count").textContent = `${team.rater}: ${team.votes} ${team.votes === 1 ? "vote" : "votes"}`;
  $("[href='#review']").textContent = `Review (${team.open})`;
}

// One step at a time. What is pressed meanwhile is dropped, so that no vote lands on a meme that nobody saw.
export let busy = null;

export function step(work) {
  const run = async () => {
    document.body.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      say(error.message, true);
      if (error.status === 401) location.hash = "start";
    } finally {
      document.body.ariaBusy = busy = null;
    }
  };
  return (busy ??= Promise.resolve().then(run));
}

// A button gives up the focus, so that Enter and Space don't press it again.
export const button = (label, work, properties = {}) =>
  h("button", { ...properties, type: "button", onclick: (event) => (event.currentTarget.blur(), step(work)) }, label);

export function figure(image, text, ...caption) {
  const frame = h("div", { className: "frame" }, image ? h("img", { src: image, alt: "A meme" }) : "There is no image, or its file is gone.");
  const words = h("span", { className: "text", dir: "auto" }, text || "No text was given or read.");
  const own = h("figure", { className: "veiled" }, frame, h("figcaption", {}, words, h("small", {}, ...caption)));
  frame.onclick = words.onclick = () => own.dispatchEvent(new Event(own.classList.toggle("veiled") ? "hide" : "show"));
  return own;
}

export async function cards(memes, caption) {
  const images = memes.length ? await post("thumbnails", memes.map(name)) : [];
  const figures = memes.map((meme, place) => figure(images[place], meme.text, link(meme), " ", ...caption(meme)));
  return h("div", { className: "cards" }, figures);
}

export const table = (rows, head) =>
  h(
    "div",
    { className: "wide" },
    h(
      "table",
      {},
      head && h("tr", {}, head.map((cell) => h("th", {}, cell))),
      rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))),
    ),
  );
