// The views that put one meme before a rater: the two queues, and a meme by its address.
import { $, SAID, address, button, cards, count, figure, h, name, post, rater, save, saved, say, table, team } from "./parts.js";

const SEEN_FOR = 250; // milliseconds, after which a meme that was shown counts as seen
const SPOT_CHECK = "This meme was allowed, and was drawn at random to count what the model misses. Judge it as any other.";
const isSame = (one, other) => one.id === other.id && one.dataset === other.dataset;
const cells = (columns) => Object.entries(columns).map(([key, value]) => [h("bdi", {}, key), h("bdi", {}, value)]);

function bars(modalities) {
  const full = Math.max(0.2, ...Object.values(modalities).map(Math.abs));
  const rows = Object.entries(modalities).flatMap(([part, value]) => {
    const bar = h("i", { className: value > 0 ? "up" : "down" });
    bar.style.width = `${(50 * Math.abs(value)) / full}%`;
    return [h("span", {}, part), h("span", { className: "track" }, bar), h("b", {}, (value > 0 ? "+" : "") + value.toFixed(2))];
  });
  return h("div", { id: "bars" }, rows);
}

function decision({ result, explanation: why }, isReview) {
  const found = isReview ? (result ?? why) : (why ?? result);
  if (!found) return "The model can't score this meme, since its features and its image are gone.";
  const match = result?.match;
  const facts = {
    [found.calibrated ? "Score" : "Uncalibrated score"]: found.score.toFixed(2),
    Rule: result?.rule,
    Target: result?.target,
    "Decided by": [found.frame && `frame ${found.frame}`, found.view].filter(Boolean).join(", "),
    Bank: match && `${match.bank}, to ${match.action}${match.certain ? "" : ", in doubt"}`,
  };
  return [
    h("p", { id: "reason" }, h("b", { className: found.decision }, found.decision), " ", found.reason),
    table(Object.entries(facts).filter(([, value]) => value)),
    why && bars(why.modalities),
  ];
}

// Returns the meme's part of the page. `hasSeen` says whether it may be voted on.
async function present(meme, { isReview, showsVotes }) {
  const item = await post("meme", name(meme));
  const remark = `${meme.id} in ${meme.dataset}${meme.at_random ? ", drawn at random" : ""}. `;
  const own = figure(item.image, item.text, remark, h("a", { href: address("search", name(meme)) }, "Find similar memes"));
  own.id = "meme";
  if (item.post) own.lastChild.prepend(h("blockquote", { className: "text", dir: "auto", title: "The post" }, item.post));
  let shownAt = Infinity;
  own.addEventListener("show", () => (shownAt = Math.min(shownAt, performance.now())));
  const neighbours = await cards(item.explanation?.neighbours ?? [], (other) => [
    `${other.label ? "flagged" : "allowed"}, similarity ${other.similarity.toFixed(2)}`,
  ]);
  neighbours.id = "neighbours";
  const section = (title, isShown, ...content) => (isShown ? [h("h2", {}, title), ...content.flat()] : []);
  const copies = item.some_copies.map((copy) => [h("bdi", {}, copy.id), h("bdi", {}, Object.values(copy.columns).join(", "))]);
  const votes = Object.entries(item.votes).map(([who, vote]) => [h("bdi", {}, who), SAID[vote]]);
  const aside = h(
    "aside",
    {},
    meme.is_spot_check && h("p", { id: "spot-check" }, h("b", {}, "A spot check. "), SPOT_CHECK),
    section("The model", true, decision(item, isReview)),
    section("Metadata", Object.keys(item.columns).length, table(cells(item.columns))),
    section(`Copies, which get the same verdict: ${item.copies}`, isReview && item.copies, table(copies)),
    section("Votes", showsVotes && votes.length, table(votes)),
    section("Nearest labelled memes (N)", neighbours.children.length, neighbours),
  );
  return { element: h("div", { id: "item" }, own, aside), hasSeen: () => performance.now() - shownAt >= SEEN_FOR };
}

async function cast(meme, vote, extras = {}) {
  try {
    return await post("vote", { ...name(meme), rater: rater(), vote, ...extras });
  } catch (error) {
    if (!error.isGone) error.message = `Not saved, try again. ${error.message}`;
    throw error;
  }
}

function toolbar(actions, ...more) {
  const buttons = actions.map(([key, label, work, className = ""]) => {
    const own = button([h("kbd", {}, key === " " ? "Space" : key.toUpperCase()), label], work, { className });
    own.dataset.key = key;
    return own;
  });
  return h("nav", { className: "tools" }, buttons, ...more);
}

// The keys and buttons that judge the meme in view. `decide` is called only once it has been seen.
function judging(shown, isReview, decide, ...further) {
  const voting = (vote, banked) => async () => {
    if (!shown.hasSeen()) return say("Show the meme before you vote on it.", true);
    await decide(vote, banked ? { bank: $("#bank").value.trim() || "removed" } : {});
  };
  const names = Object.keys(team.banks).filter((bank) => team.banks[bank] === "block");
  const bank = h("input", { id: "bank", value: saved("bank", names[0] ?? "removed"), size: 9, ariaLabel: "The bank" });
  bank.setAttribute("list", "banks");
  bank.oninput = () => save("bank", bank.value);
  return toolbar(
    [
      [" ", "Show", () => $("#meme .frame").click()],
      ["1", isReview ? "Remove" : "Flag", voting("positive"), "positive"],
      ["0", isReview ? "Clear" : "Allow", voting("negative"), "negative"],
      ...(isReview ? [] : [["x", "Not a meme", voting("not a meme")]]),
      ...further,
      ...(isReview ? [["k", "Remove and add to", voting("positive", true)]] : []),
    ],
    isReview && [bank, h("datalist", { id: "banks" }, names.map((value) => h("option", { value })))],
  );
}

export async function queue(view) {
  const isReview = view === "review";
  const key = `${view} ${team.rater}`;
  const state = saved(key, { waiting: [], done: [] }); // a step that is done has a meme, and a vote unless it skipped
  const skipped = () => state.done.filter((one) => !one.vote).map((one) => name(one.meme));

  async function show() {
    save(key, state);
    $("main").replaceChildren(button("Go on", show)); // it stays if the next meme can't be had
    await count();
    if (isReview || !state.waiting.length) {
      const first = state.undone ? [state.waiting[0]] : [];
      state.waiting = [...first, ...(await post(view, { rater: rater(), skipped: skipped() }))];
    }
    save(key, state);
    const [meme] = state.waiting;
    if (!meme) return finish();
    try {
      const shown = await present(meme, { isReview });
      const decide = (vote, extras) => advance(meme, vote, extras);
      const further = [["s", "Skip", () => advance(meme, null)], ["u", "Undo", undo]];
      const overlap = `Raters get different memes, but for one in ${team.overlap}, which another rater has voted on.`;
      $("main").replaceChildren(judging(shown, isReview, decide, ...further), shown.element, h("small", {}, !isReview && overlap));
    } catch (error) {
      if (!error.isGone) throw error;
      drop(meme);
      await show();
    }
  }

  function drop(meme) {
    Object.assign(state, { undone: false, waiting: state.waiting.filter((other) => !isSame(other, meme)) });
  }

  function finish() {
    const again = async () => ((state.done = state.done.filter((one) => one.vote)), show());
    const none = isReview ? "Nothing flagged is waiting. Memes come here from `score --store`, or from /score with keep." : "No meme is left for you to label.";
    const left = skipped().length;
    const rest = left ? [`Only the ${left} that you skipped ${left === 1 ? "is" : "are"} left. `, button("Show them", again)] : [none];
    $("main").replaceChildren(toolbar([["u", "Undo", undo]]), h("p", { id: "empty" }, ...rest));
  }

  async function advance(meme, vote, extras) {
    try {
      if (vote) await cast(meme, vote, extras);
      state.done = [...state.done, { meme, vote, banked: extras?.bank }].slice(-2000);
      say(vote ? `Saved for ${meme.id}: ${SAID[vote]}.` : `Skipped ${meme.id}.`);
    } catch (error) {
      if (!error.isGone) throw error;
      say(`${meme.id} has been deleted from the store, so your vote on it is not kept.`, true);
    }
    drop(meme);
    await show().catch((error) => {
      error.message = `${vote ? "Your vote is saved, but the" : "The"} next meme did not come. ${error.message}`;
      throw error;
    });
  }

  async function undo() {
    const last = state.done.at(-1);
    if (!last) return say("Nothing to undo.");
    try {
      if (last.vote) await cast(last.meme, null);
      drop(last.meme);
      Object.assign(state, { undone: true, waiting: [last.meme, ...state.waiting] });
      say(`Back at ${last.meme.id}, without your vote.${last.banked ? ` It stays in the bank ${last.banked}.` : ""}`);
    } catch (error) {
      if (!error.isGone) throw error;
      say(`${last.meme.id} has been deleted from the store, with your vote.`);
    }
    state.done.pop();
    await show();
  }

  await show();
}

export async function one(meme) {
  const shown = await present(meme, { isReview: true, showsVotes: true });
  const decide = async (vote, extras) => {
    await cast(meme, vote, extras);
    say(`Saved for ${meme.id}: ${SAID[vote]}.`);
    await count();
    await one(meme);
  };
  const takeBack = ["u", "Take my vote back", () => decide(null)];
  $("main").replaceChildren(judging(shown, true, decide, takeBack), shown.element);
}
