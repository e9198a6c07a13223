// The labelling page. Users' text goes in only through textContent.
const $ = (id) => document.getElementById(id);
const VOTES = { 1: "positive", 0: "negative", x: "not a meme" };
const SAID = { positive: "Flagged", negative: "Allowed", "not a meme": "Took out" };

let queue = []; // its first meme is the one in view
const done = []; // { meme, vote }, where a skip has no vote
let busy = false;

function say(message, failed = false) {
  $("status").textContent = message;
  $("status").classList.toggle("failed", failed);
}

async function post(route, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${$("token").value}` };
  const reply = await fetch(`labelling/${route}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await reply.json().catch(() => ({}));
  if (reply.ok) return answer;
  if (reply.status === 401) {
    $("token-field").hidden = false;
    $("token").focus();
    throw new Error("Enter the service's token.");
  }
  throw new Error(typeof answer.detail === "string" ? answer.detail : `The service answered ${reply.status}.`);
}

// One step at a time. Keys pressed meanwhile are dropped, so that no vote lands on a meme that nobody saw.
async function step(work) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    await work();
  } catch (error) {
    say(error.message, true);
  } finally {
    document.body.ariaBusy = busy = false;
  }
}

function fill(figure, image, text, remark) {
  figure.classList.add("veiled");
  figure.querySelector("img").hidden = !image;
  figure.querySelector("img").src = image ?? "data:,";
  figure.querySelector(".text").textContent = text || "No text was given or read.";
  figure.querySelector("small").textContent = remark + (image ? "" : ". The image has moved or changed");
  return figure;
}

function bar(name, value, full) {
  const row = $("bar").content.cloneNode(true);
  row.querySelector("span").textContent = name;
  row.querySelector("i").className = value > 0 ? "up" : "down";
  row.querySelector("i").style.width = `${(50 * Math.abs(value)) / full}%`;
  row.querySelector("b").textContent = (value > 0 ? "+" : "") + value.toFixed(2);
  return row;
}

async function show() {
  $("item").hidden = true;
  const votes = done.filter((one) => one.vote).length;
  $("count").textContent = `${$("rater").value}: ${votes} ${votes === 1 ? "vote" : "votes"}`;
  if (!queue.length) {
    const skipped = done.filter((one) => !one.vote).map((one) => one.meme);
    queue = await post("next", { rater: $("rater").value, skipped });
  }
  $("start").hidden = true;
  $("review").hidden = $("retrain").hidden = false;
  if (!queue.length) return say("No meme is left for you to label.");
  const meme = queue[0];
  const { explanation: why, image, neighbours } = await post("meme", meme);
  fill($("meme"), image, why.text, `${meme.id} in ${meme.dataset}${meme.at_random ? ", drawn at random" : ""}`);
  const kind = why.calibrated ? "Score" : "Uncalibrated score";
  $("score").textContent = `${kind} ${why.score.toFixed(2)}; review from ${why.thresholds.review.toFixed(2)}. ${why.reason}`;
  const full = Math.max(0.2, ...Object.values(why.modalities).map(Math.abs));
  $("bars").replaceChildren(...Object.entries(why.modalities).map(([name, value]) => bar(name, value, full)));
  const cards = why.neighbours.map((other, place) => {
    const remark = `${other.label ? "Flagged" : "Allowed"}, similarity ${other.similarity.toFixed(2)}`;
    return fill($("neighbour").content.firstElementChild.cloneNode(true), neighbours[place], other.text, remark);
  });
  $("neighbours").replaceChildren(...(cards.length ? cards : ["None yet."]));
  $("item").hidden = false;
}

async function decide(vote) {
  const meme = queue[0];
  if (!meme || (vote && $("item").hidden)) return show();
  if (vote) await post("vote", { ...meme, rater: $("rater").value, vote });
  done.push({ meme: queue.shift(), vote });
  say(`${SAID[vote] ?? "Skipped"} ${meme.id}.`);
  await show();
}

async function undo() {
  if (!done.length) return say("Nothing to undo.");
  const { meme, vote } = done.at(-1);
  if (vote) await post("vote", { ...meme, rater: $("rater").value, vote: null });
  queue = [done.pop().meme, ...queue.filter((other) => other.id !== meme.id || other.dataset !== meme.dataset)];
  say(`Back at ${meme.id}, without your vote.`);
  await show();
}

async function retrain() {
  say("Training\u2026");
  const { head, training, held_out: measured, notes } = await post("retrain", {});
  queue = [];
  await show();
  const auroc = measured ? ` Held-out AUROC on these hard memes: ${measured.auroc.toFixed(2)}.` : "";
  say(head === "policy" ? `Saved, but ${notes[0]}.` : `Saved ${head}, trained on ${training.n} labels.${auroc}`);
}

function press(key) {
  if (key === " ") $("meme").classList.toggle("veiled");
  else if (Object.hasOwn(VOTES, key)) step(() => decide(VOTES[key]));
  else if (key === "s") step(() => decide(null));
  else if (key === "u") step(undo);
  else if (key === "n") for (const figure of $("neighbours").children) figure.classList.toggle("veiled");
  else return false;
  return true;
}

$("start").addEventListener("submit", (event) => {
  event.preventDefault();
  say("");
  step(show);
});
document.addEventListener("click", ({ target }) => {
  target.closest("figure")?.classList.toggle("veiled");
  const button = target.closest("[data-key]");
  if (button) press(button.dataset.key);
});
document.addEventListener("keydown", (event) => {
  if ($("review").hidden || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (press(event.key.toLowerCase())) event.preventDefault();
});
$("retrain").addEventListener("click", () => step(retrain));
