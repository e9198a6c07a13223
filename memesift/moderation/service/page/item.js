// Show one meme in full: its image, its verdict, why the machine flagged it, and the buttons that judge it.
import { cards, figure, grid, isShown, setShown, showAllButton, verdictChip, voteText } from "./cards.js";
import {
  $,
  address,
  button,
  capitalised,
  counted,
  h,
  hint,
  link,
  linkOrText,
  moment,
  nameOf,
  notice,
  panel,
  present,
  quoted,
  save,
  saved,
  select,
  table,
} from "./dom.js";
import { action, team } from "./screen.js";
import { act, request, say } from "./service.js";

const SEEN_FOR = 250; // milliseconds, after which a meme that was shown counts as seen
const QUIET = { isQuiet: true, patience: 60000 };

// This holds a meme's figure and its voting buttons. It calls `decide` with a choice, but only once the meme has been
// seen.
export class Judging {
  constructor(item, decide, { wasShown = false } = {}) {
    this.item = item;
    this.decide = decide;
    this.shownAt = wasShown ? -Infinity : Infinity;
    const similar = link(address("search", nameOf(item)), "Find similar memes");
    const id = h("bdi", { id: "id" }, item.id);
    const name = h("small", {}, id, " · source: ", h("bdi", {}, item.dataset), " · ", similar);
    this.figure = Object.assign(figure(item.image, item, name), { id: "meme" });
    setShown(this.figure, wasShown);
    this.showButton = action(" ", wasShown ? "Blur" : "Show", () => setShown(this.figure, !isShown(this.figure)));
    this.figure.addEventListener("toggle", () => {
      if (isShown(this.figure)) this.noteShown();
      this.showButton.firstChild.textContent = isShown(this.figure) ? "Blur" : "Show";
    });
  }

  // Records when the meme was first shown, clears the message on the last one unless it is a warning, and scrolls so
  // that the foot of the page hides none of the words.
  noteShown() {
    this.shownAt = Math.min(this.shownAt, performance.now());
    if (!$("#status.warning, #status.failed")) say("");
    const wordsEnd = this.figure.querySelector(".words").getBoundingClientRect().bottom;
    const hidden = wordsEnd - $("footer").getBoundingClientRect().top;
    if (hidden > 0) scrollBy(0, Math.min(hidden + 8, this.figure.getBoundingClientRect().top));
  }

  get hasBeenSeen() {
    return performance.now() - this.shownAt >= SEEN_FOR;
  }

  // Passes a choice on to `decide`, or refuses it if the meme has not been seen.
  choose(choice) {
    if (this.hasBeenSeen) act(() => this.decide(choice));
    else say("Not saved: show the meme and look at it before you vote.", "unseen");
  }

  // Returns the buttons Show, Remove and Clear.
  verdictActions() {
    return [
      this.showButton,
      action("1", "Remove", () => this.choose({ vote: "remove" }), { className: "remove" }),
      action("0", "Clear", () => this.choose({ vote: "clear" }), { className: "clear" }),
    ];
  }

  // Returns the button that removes the meme and blocks its reposts.
  bankAction() {
    const refusal = this.item.not_bankable;
    const work = () => {
      if (refusal) say(`Not saved: this image can't go into a bank. ${refusal} Use Remove.`, "warning");
      else this.choose({ vote: "remove", bank: chosenBank() });
    };
    return action("k", "Remove and block reposts", work, { className: "long", ariaDisabled: String(Boolean(refusal)) });
  }
}

// Returns the bank that this rater last chose, or else the first that blocks.
function chosenBank() {
  const chosen = saved("bank", "removed");
  return team.banks.includes(chosen) ? chosen : team.banks[0];
}

// Returns the hint that names the bank and lets the rater choose another, or says why the meme can't go into one.
function bankHint({ not_bankable: refusal }) {
  if (refusal) {
    return hint(
      "Its reposts can't be blocked from this page. ",
      refusal,
      " If the image itself is bad, whoever runs the service can add it to a bank.",
    );
  }
  const names = team.banks.map((name) => [name, name]);
  const choose = (event) => {
    save("bank", event.target.value);
    event.target.blur();
  };
  const bank = names.length > 1 ? select("The bank", names, chosenBank(), choose) : quoted(chosenBank());
  return hint("“Remove and block reposts” also puts its image on a list of known memes, the bank ", bank, ".");
}

// Says what the verdict means for the post. memesift takes nothing down itself: the platform acts on its decisions and
// on the verdicts.
function consequence({ verdict, label, decision }) {
  if (verdict === "remove") return "The exported verdicts tell your platform to take this post down.";
  if (verdict === "clear") {
    return "The exported verdicts tell your platform that this post may stay, even if it was blocked before.";
  }
  if (decision?.decision === "block") {
    return "It was blocked without a person. Remove confirms that, and Clear lifts it.";
  }
  return !label && "Until it has a verdict, nothing tells your platform to take it down.";
}

// Returns the buttons that overrule colleagues' votes at once, or null if no colleague has voted.
function settling(judging) {
  const { verdict, votes } = judging.item;
  if (votes.every((vote) => vote.rater === team.rater)) return null;
  const settle = (vote) =>
    button(
      `Settle as ${capitalised(vote)}`,
      () => judging.choose({ vote, settles: true }),
      { className: `settle ${vote}` },
    );
  const about = verdict === "disputed"
    ? "Add your vote below, or settle it, which overrules the other votes."
    : "If this verdict is a mistake, settling overrules it.";
  const otherVerdicts = ["remove", "clear"].filter((vote) => vote !== verdict);
  return [hint(about), h("div", { className: "row" }, otherVerdicts.map(settle))];
}

// Returns the panel with the meme's verdict and every vote on it. `news` is the place for colleagues' changes.
function verdictPanel(judging, news) {
  const { item } = judging;
  const log = item.history.map((vote) => h("li", {}, voteText(vote), " ", h("small", {}, moment(vote.time))));
  const entryLink = item.matched_entry && link(address("entry", { key: item.matched_entry }), "See the entry");
  return panel(
    ["Verdict ", verdictChip(item)],
    news,
    h("p", { id: "standing" }, item.standing, " ", entryLink),
    h("p", { id: "consequence" }, consequence(item)),
    settling(judging),
    log.length > 0 && h("ol", { className: "log" }, log),
    bankHint(item),
  );
}

// Returns a sentence on what made the machine's decision: a bank, unread text, a judge or the model.
function cause({ decision, decided_by: decidedBy, bank, view, frame, rule }) {
  const done = { allow: "Allowed", review: "Flagged", block: "Blocked" }[decision];
  if (decidedBy === "bank" && decision === "review") {
    return [
      `${done}, because it resembled an entry of the bank `,
      quoted(bank),
      ", but was not certainly the same. Something may have been added or changed.",
    ];
  }
  if (decidedBy === "bank") {
    return [`${done}, because it was the same meme as an entry of the bank `, quoted(bank), "."];
  }
  if (decidedBy === "unread") return `${done}, because some of its words could not be read.`;
  if (decidedBy === "judge") {
    return [`${done} by a second, larger model`, rule && [", under the rule ", quoted(rule)], "."];
  }
  if (decision === "allow") return "Allowed by the model.";
  if (view === "post") return `${done} by the model, for the words posted with it.`;
  if (view === "given text") return `${done} by the model, for the text that came with it.`;
  let where = "";
  if (frame) where = `, for frame ${frame + 1} of the animation`;
  else if (view?.match(/^(panel|tile)/)) where = ", for one part of the image";
  return [`${done} by the model`, where, rule && [", as ", quoted(rule)], "."];
}

// Returns the hint that gives the score and its threshold.
function scoreLine({ score, calibrated, threshold, decision, decided_by: decidedBy }) {
  const meaning = calibrated ? ", which is the model's estimate of the chance that it is one to remove" : "";
  const verb = decision === "block" && decidedBy !== "bank" ? "blocks" : "flags";
  const limit = threshold === null ? "" : ` The model ${verb} memes from ${threshold.toFixed(2)} up.`;
  return hint(`Score ${score.toFixed(2)} of 1${meaning}.${limit}`);
}

// Returns a bar for each modality, which shows whether it raises or lowers the score.
function bars(modalities) {
  const full = Math.max(0.2, ...Object.values(modalities).map(Math.abs));
  const rows = Object.entries(modalities).map(([part, value]) => {
    const bar = h("i", { className: value > 0 ? "up" : "down" });
    bar.style.width = `${(50 * Math.abs(value)) / full}%`;
    const direction = value > 0 ? "raises" : "lowers";
    const effect = Math.abs(value) < 0.05 ? "no effect" : direction;
    return [h("span", {}, part), h("span", { className: "track" }, bar), h("small", {}, effect)];
  });
  return h("div", { id: "bars" }, rows);
}

// Appends the score's explanation to `why`, and the nearest judged memes to `similar`. They take longer than the meme
// itself, so they follow it.
async function addExplanation(item, why, similar) {
  const explanation = await request("page/explanation", nameOf(item), QUIET);
  const isOfSameModel = item.decision?.fingerprint === explanation.fingerprint;
  const now =
    `The model now in use would score it ${explanation.score.toFixed(2)}, ` +
    `and flags memes from ${explanation.thresholds.review.toFixed(2)} up.`;
  const about = explanation.view === "post" ? "What moved the post's score:" : "What moved the score:";
  why.append(...present([!isOfSameModel && hint(now), hint(about), bars(explanation.modalities)]));
  if (!explanation.neighbours.length) return;
  const neighbours = await request("page/summaries", explanation.neighbours.map(nameOf), QUIET);
  const figures = await cards(neighbours, undefined, QUIET);
  const showAll = showAllButton(figures);
  if (!showAll) return;
  showAll.dataset.key = "n";
  similar.append(panel("The most similar memes that have been judged", showAll, grid(figures)));
}

// Returns a folded list of the meme's exact copies.
function copiesPanel({ copies, some_copies: examples }) {
  const rows = examples.map((copy) => {
    const cells = Object.values(copy.columns).map((cell) => h("div", {}, linkOrText(cell)));
    return [h("bdi", {}, copy.id), cells];
  });
  const title = `${counted(copies, "exact copy", "exact copies")}, with the same verdict`;
  return h("details", { className: "panel" }, h("summary", {}, title), table(rows));
}

// Returns the panel that says what the machine decided and why.
function decisionPanel(decision, isSpotCheck) {
  const aboutSpotChecks =
    "It was not flagged, but drawn at random to count what the model misses. Judge it like any other.";
  return panel(
    "What the machine decided",
    isSpotCheck && h("p", { id: "spot-check" }, h("b", {}, "A spot check. "), aboutSpotChecks),
    decision && [h("p", { id: "reason" }, cause(decision)), scoreLine(decision)],
    !decision && hint("No decision on it is stored, so it has never been in Review."),
    decision?.target && hint("Its words name a group: ", h("bdi", {}, decision.target), "."),
  );
}

// Returns the `content` that shows a meme in full, and `watched`, which keeps it true while it is in view.
export function inFull(judging, { isSpotCheck = false, holder = null } = {}) {
  const { item } = judging;
  const news = h("div", { id: "news", role: "status" });
  const update = (now) => {
    const hasChanged = now?.summary && (now.summary.step !== item.step || now.summary.content !== item.content);
    const lines = [
      !now && notice("This meme has been deleted from the store."),
      hasChanged && notice("This has changed since you opened it. ", now.verdict),
      now?.held_by && !hasChanged && !item.verdict && notice(h("bdi", {}, now.held_by), " has this meme open too."),
    ];
    news.replaceChildren(...present(lines));
  };
  update({ held_by: holder });
  const why = decisionPanel(item.decision, isSpotCheck);
  const similar = h("div", { id: "neighbours" });
  addExplanation(item, why, similar).catch(() => why.append(hint("No explanation of the score is available.")));
  const columns = Object.entries(item.columns).map(([key, cell]) => [h("bdi", {}, key), linkOrText(cell)]);
  const aside = h(
    "aside",
    {},
    verdictPanel(judging, news),
    why,
    columns.length > 0 && panel("About the post", table(columns)),
    item.copies > 0 && copiesPanel(item),
    similar,
  );
  return { content: h("div", { id: "item" }, judging.figure, aside), watched: { meme: item, update } };
}
