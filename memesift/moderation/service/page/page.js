// The page's views by their addresses, and its keys.
import { one, queue } from "./judging.js";
import { $, SAID, address, busy, button, cards, count, h, link, post, rater, request, save, saved, say, step, table } from "./parts.js";

const TYPING = 1500; // milliseconds after a key that means nothing here, in which no key counts
const fill = (...content) => $("main").replaceChildren(...content.filter(Boolean));
const form = (onsubmit, ...content) => h("form", { onsubmit: (event) => (event.preventDefault(), onsubmit()) }, ...content);

function start() {
  const own = h("input", { id: "rater", required: true, maxLength: 100, value: rater() ?? "" });
  const token = h("input", { id: "token", type: "password", autocomplete: "off", value: saved("token", "") });
  const begin = () => {
    save("rater", own.value.trim());
    save("token", token.value);
    localStorage.setItem("rater", own.value.trim());
    say("");
    const next = saved("address", "#review");
    if (location.hash === next) route();
    else location.hash = next;
  };
  fill(
    form(
      begin,
      h("p", {}, "The memes may be offensive. Each stays blurred until you show it."),
      h("label", {}, "Your name, which is kept with your votes", own),
      h("label", {}, "The service's token, if it has one", token),
      h("button", {}, "Start"),
    ),
  );
  (own.value ? token : own).focus();
}

async function search(query) {
  const words = h("input", { id: "words", type: "search", value: query.text ?? "", placeholder: "Words", ariaLabel: "Words" });
  const kinds = [h("option", { value: "text" }, "in the text"), h("option", { value: "image" }, "shown in the image")];
  const by = Object.assign(h("select", { ariaLabel: "Where" }, kinds), { value: query.by ?? "text" });
  const results = h("div", { id: "results" });
  const find = async (fields) => {
    const body = new FormData();
    for (const [key, value] of Object.entries({ ...fields, k: 24 })) body.append(key, value);
    await list((await (await request("similar", body)).json()).neighbours);
  };
  const list = async (found) => {
    const caption = (meme) => [`${meme.similarity.toFixed(2)}${["; allowed", "; flagged"][meme.label] ?? ""}`];
    save("found", found.map(({ dataset, id, text, similarity, label }) => ({ dataset, id, text, similarity, label })));
    results.replaceChildren(found.length ? await cards(found, caption) : "The store holds no memes to compare.");
  };
  const byImage = (image) => image && step(async () => (await find({ image }), history.pushState(null, "", "#search?upload=1")));
  const file = h("input", { id: "file", type: "file", accept: "image/*", onchange: () => byImage(file.files[0]) });
  const drop = h("label", { id: "drop" }, "Or drop an image here", file);
  drop.ondrop = (event) => (event.preventDefault(), byImage(event.dataTransfer.files[0]));
  const submit = () => (location.hash = address("search", { text: words.value, by: by.value }));
  fill(form(submit, words, " ", by, " ", h("button", {}, "Search")), drop, query.id && h("p", {}, "Like ", link(query)), results);
  if (query.upload) await list(saved("found", []));
  else if (query.id || query.text) await find(query);
}

async function votes(query) {
  const casts = await post("history", { disputed: Boolean(query.disputed), before: query.before ? Number(query.before) : null });
  const now = (cast) => Object.entries(cast.votes).map(([who, vote]) => h("div", {}, h("bdi", {}, who), `: ${SAID[vote]}`));
  const rows = casts.map((cast) => [new Date(cast.time).toLocaleString([], { dateStyle: "short", timeStyle: "short" }), h("bdi", {}, cast.rater), SAID[cast.vote], link(cast), now(cast)]);
  const download = async () => {
    const href = URL.createObjectURL(await (await request("labelling/verdicts")).blob());
    h("a", { href, download: "verdicts.csv" }).click();
  };
  const other = h("a", { href: query.disputed ? "#history" : "#history?disputed=1" }, query.disputed ? "All votes" : "Where raters disagree");
  fill(
    h("nav", {}, other, button("Export the verdicts", download, { id: "export" })),
    h("p", {}, rows.length ? "Open a meme to correct your vote, or to add yours." : query.disputed ? "No raters disagree." : "No votes."),
    rows.length && table(rows, ["When", "Who", "What", "Meme", "Its votes now"]),
    !query.disputed && rows.length >= 50 && h("a", { href: address("history", { before: casts.at(-1).key }) }, "Older"),
  );
}

function sideBySide(found) {
  const estimate = (value, range) => (range ? `${value.toFixed(3)} (${range[0].toFixed(3)} to ${range[1].toFixed(3)})` : "none");
  const row = (title, of) => [title, of(found.old), of(found.new)];
  const changes = found.changes.slice(0, 50).map((meme) => [link(meme), `${meme.old}, ${meme.old_score.toFixed(2)}`, `${meme.new}, ${meme.new_score.toFixed(2)}`]);
  const rows = [
    row("Head", (side) => side.head),
    row("People's labels used", (side) => side.labels),
    row(`AUROC on ${found.compared} memes that neither has seen, or scored out of fold`, (side) => estimate(side.auroc, side.auroc_interval)),
    ["AUROC gain, with its paired 95% interval", "", estimate(found.auroc_gain, found.auroc_gain_interval)],
    row(`Of ${found.stored} stored memes, those that it flags`, (side) => side.flagged),
  ];
  return [
    table(rows, ["", "In use", "Candidate"]),
    h("small", {}, "These figures leave out banks and any judge."),
    found.notes.map((note) => h("small", {}, `Note: ${note}.`)),
    h("h2", {}, `Decisions that change: ${found.changed}`),
    changes.length ? table(changes, ["Meme", "In use", "Candidate"]) : "",
  ].flat();
}

async function model() {
  const state = await post("model");
  const taught = (one) => (one.taught ? ` and ${one.taught} of the judge's` : "");
  const about = (one) => `${one.head}, trained on ${one.labels} labels${taught(one)} (${one.fingerprint})`;
  const retrain = async () => {
    say("Training\u2026");
    const { trained, notes } = await post("retrain");
    await model();
    $("#adopt")?.after(...notes.map((note) => h("small", {}, `Note: ${note}.`)));
    say(trained ? "A candidate is ready. The model in use is unchanged." : "There are no new votes, so nothing was trained.");
  };
  const use = (name) => async () => {
    await post("use", { name, fingerprint: state[name].fingerprint });
    await model();
    say(`Now in use: ${about(state[name])}. The review queue changes when you score the stored memes again.`);
  };
  const rescore = async () => {
    say("Scoring\u2026");
    const counts = Object.entries(await post("rescore")).map(([decision, number]) => `${number} ${decision}`);
    await count();
    say(`Scored: ${counts.join(", ") || "none"}.`);
  };
  const back = state.previous && button("Go back to the previous model", use("previous"), { id: "back", title: about(state.previous) });
  fill(
    h("p", { id: "in-use" }, `In use: ${about(state.in_use)}. Memes with new votes: ${state.new_votes}.`),
    h("nav", {}, button("Train a candidate", retrain, { id: "retrain" }), button("Score the stored memes again", rescore, { id: "rescore" }), back),
  );
  const found = state.candidate && (await post("versus"));
  if (!found) return;
  state.candidate.fingerprint = found.new.fingerprint;
  const adopt = button("Adopt the candidate", use("candidate"), { id: "adopt", className: "positive" });
  $("main").append(h("section", { id: "versus" }, h("h2", {}, "The candidate"), adopt, sideBySide(found)));
}

const VIEWS = { review: () => queue("review"), label: () => queue("label"), meme: one, search, history: votes, model };

async function route() {
  await busy;
  const [view, query] = (location.hash.slice(1) || "review").split(/\?(.*)/s);
  if (view !== "start") save("address", location.hash || "#review");
  $("#tabs").hidden = !rater();
  for (const tab of $("#tabs").children) tab.ariaCurrent = tab.hash === `#${view}` ? "page" : null;
  if (!rater() || !Object.hasOwn(VIEWS, view)) return start();
  say("");
  fill();
  await step(async () => (await count(), VIEWS[view](Object.fromEntries(new URLSearchParams(query)))));
  if (!$("main").children.length) fill(h("button", { onclick: route }, "Try again"));
}

let typedAt = -Infinity;

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.length > 1 || !$(".tools")) return;
  const key = event.key.toLowerCase();
  const own = [...document.querySelectorAll("[data-key]")].find((other) => other.dataset.key === key);
  event.preventDefault();
  if ((!own && key !== "n") || event.timeStamp - typedAt < TYPING) {
    typedAt = event.timeStamp;
    say("That looks like typing, so keys are off for a moment.", true);
  } else if (own) own.click();
  else for (const frame of document.querySelectorAll("#neighbours .frame")) frame.click();
});
for (const kind of ["dragover", "drop"]) document.addEventListener(kind, (event) => event.preventDefault());
window.addEventListener("hashchange", route);
route();
