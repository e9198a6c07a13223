// One meme in full: its image, its verdict, why the machine flagged it, and the buttons that judge it.
import { cards, figure, grid, isShown, setShown, showAllButton, verdictChip, voteText } from "./cards.js";
import { $, address, button, capitalised, counted, h, hint, link, linkOrText, moment, nameOf, notice, panel } from "./dom.js";
import { present, quoted, save, saved, select, table } from "./dom.js";
import { action, team } from "./screen.js";
import { act, request, say } from "./service.js";

const SEEN_FOR = 250; // milliseconds, after which a meme that was shown counts as seen
const QUIET = { isQuiet: true, patience: 60000 };

// `decide` is called with a choice, and only once the meme has been seen.
export class Judging {
  constructor(item, decide, { wasShown = false } = {}) {
    this.item = item;
    this.decide = decide;
    this.shownAt = wasShown ? -Infinity : Infinity;
    const similar = link(address("search", nameOf(item)), "Find similar memes");
    const name = h("small", {}, h("bdi", { id: "id" }, item.id), " · source: ", h("bdi", {}, item.dataset), " · ", similar);
    this.figure = Object.assign(figure(item.image, item, name), { id: "meme" });
    setShown(this.figure, wasShown);
    this.showButton = action(" ", wasShown ? "Blur" : "Show", () => setShown(this.figure, !isShown(this.figure)));
    this.figure.addEventListener("toggle", () => {
      if (isShown(this.figure)) this.noteShown();
      this.showButton.firstChild.textContent = isShown(this.figure) ? "Blur" : "Show";
    });
  }

  // The message on the last meme makes way, unless it is a warning, and the foot must hide none of this one's words.
  noteShown() {
    this.shownAt = Math.min(this.shownAt, performance.now());
    if (!$("#status.warning, #status.failed")) say("");
    const hidden = this.figure.querySelector(".words").getBoundingClientRect().bottom - $("footer").getBoundingClientRect().top;
    if (hidden > 0) scrollBy(0, Math.min(hidden + 8, this.figure.getBoundingClientRect().top));
  }

  get hasBeenSeen() {
    return performance.now() - this.shownAt >= SEEN_FOR;
  }

  choose(choice) {
    if (this.hasBeenSeen) act(() => this.decide(choice));
    else say("Not saved: show the meme and look at it before you vote.", "unseen");
  }

  verdictActions() {
    return [
      this.showButton,
      action("1", "Remove", () => this.choose({ vote: "remove" }), { className: "remove" }),
      action("0", "Clear", () => this.choose({ vote: "clear" }), { className: "clear" }),
    ];
  }

  bankAction() {
    const refusal = this.item.not_bankable;
    const work = () => {
      if (refusal) say(`Not saved: this image can't go into a bank. ${refusal} Use Remove.`, "warning");
      else this.choose({ vote: "remove", bank: chosenBank() });
    };
    return action("k", "Remove and block reposts", work, { className: "long", ariaDisabled: String(Boolean(refusal)) });
  }
}

function chosenBank() {
  const chosen = saved("bank", "removed");
  return team.banks.includes(chosen) ? chosen : team.banks[0];
}

function bankHint({ not_bankable: refusal }) {
  if (refusal) return hint("Its reposts can't be blocked from this page. ", refusal, " If the image itself is bad, whoever runs the service can add it to a bank.");
  const names = team.banks.map((name) => [name, name]);
  const choose = (event) => {
    save("bank", event.target.value);
    event.target.blur();
  };
  const bank = names.length > 1 ? select("The bank", names, chosenBank(), choose) : quoted(chosenBank());
  return hint("“Remove and block reposts” also puts its image on a list of known memes, the bank ", bank, ".");
}

// memesift takes nothing down itself: the platform acts on its decisions and on the verdicts.
function consequence({ verdict, label, decision }) {
  if (verdict === "remove") return "The exported verdicts tell your platform to take this post down.";
  if (verdict === "clear") return "The exported verdicts tell your platform that this post may stay, even if it was blocked before.";
  if (decision?.decision === "block") return "It was blocked without a person. Remove confirms that, and Clear lifts it.";
  return !label && "Until it has a verdict, nothing tells your platform to take it down.";
}

// Where a colleague has voted, one can overrule that at once, instead of adding a vote against it.
function settling(judging) {
  const { verdict, votes } = judging.item;
  if (votes.every((vote) => vote.rater === team.rater)) return null;
  const settle = (vote) => button(`Settle as ${capitalised(vote)}`, () => judging.choose({ vote, settles: true }), { className: `settle ${vote}` });
  const about = verdict === "disputed" ? "Add your vote below, or settle it, which overrules the other votes." : "If this verdict is a mistake, settling overrules it.";
  return [hint(about), h("div", { className: "row" }, ["remove", "clear"].filter((vote) => vote !== verdict).map(settle))];
}

function verdictPanel(judging, news) {
  const { item } = judging;
  const log = item.history.map((vote) => h("li", {}, voteText(vote), " ", h("small", {}, moment(vote.time))));
  return panel(
    ["Verdict ", verdictChip(item)],
    news,
    h("p", { id: "standing" }, item.standing, " ", item.matched_entry && link(address("entry", { key: item.matched_entry }), "See the entry")),
    h("p", { id: "consequence" }, consequence(item)),
    settling(judging),
    log.length > 0 && h("ol", { className: "log" }, log),
    bankHint(item),
  );
}

function cause({ decision, decided_by: decidedBy, bank, view, frame, rule }) {
  const done = { allow: "Allowed", review: "Flagged", block: "Blocked" }[decision];
  if (decidedBy === "bank" && decision === "review") {
    return [`${done}, because it resembled an entry of the bank `, quoted(bank), ", but was not certainly the same. Something may have been added or changed."];
  }
  if (decidedBy === "bank") return [`${done}, because it was the same meme as an entry of the bank `, quoted(bank), "."];
  if (decidedBy === "unread") return `${done}, because some of its words could not be read.`;
  if (decidedBy === "judge") return [`${done} by a second, larger model`, rule && [", under the rule ", quoted(rule)], "."];
  if (decision === "allow") return "Allowed by the model.";
  if (view === "post") return `${done} by the model, for the words posted with it.`;
  if (view === "given text") return `${done} by the model, for the text that came with it.`;
  const where = frame ? `, for frame ${frame + 1} of the animation` : view?.match(/^(panel|tile)/) && ", for one part of the image";
  return [`${done} by the model`, where, rule && [", as ", quoted(rule)], "."];
}

function scoreLine({ score, calibrated, threshold, decision, decided_by: decidedBy }) {
  const meaning = calibrated ? ", which is the model's estimate of the chance that it is one to remove" : "";
  const limit = threshold === null ? "" : ` The model ${decision === "block" && decidedBy !== "bank" ? "blocks" : "flags"} memes from ${threshold.toFixed(2)} up.`;
  return hint(`Score ${score.toFixed(2)} of 1${meaning}.${limit}`);
}

function bars(modalities) {
  const full = Math.max(0.2, ...Object.values(modalities).map(Math.abs));
  const rows = Object.entries(modalities).map(([part, value]) => {
    const bar = h("i", { className: value > 0 ? "up" : "down" });
    bar.style.width = `${(50 * Math.abs(value)) / full}%`;
    const effect = value > 0 ? "raises" : "lowers";
    return [h("span", {}, part), h("span", { className: "track" }, bar), h("small", {}, Math.abs(value) < 0.05 ? "no effect" : effect)];
  });
  return h("div", { id: "bars" }, rows);
}

// These take longer than the meme itself, so they follow it.
async function addExplanation(item, why, similar) {
  const explanation = await request("page/explanation", nameOf(item), QUIET);
  const isOfSameModel = item.decision?.fingerprint === explanation.fingerprint;
  const now = `The model now in use would score it ${explanation.score.toFixed(2)}, and flags memes from ${explanation.thresholds.review.toFixed(2)} up.`;
  const about = explanation.view === "post" ? "What moved the post's score:" : "What moved the score:";
  why.append(...present([!isOfSameModel && hint(now), hint(about), bars(explanation.modalities)]));
  if (!explanation.neighbours.length) return;
  const figures = await cards(await request("page/summaries", explanation.neighbours.map(nameOf), QUIET), undefined, QUIET);
  const showAll = showAllButton(figures);
  if (!showAll) return;
  showAll.dataset.key = "n";
  similar.append(panel("The most similar memes that have been judged", showAll, grid(figures)));
}

function copiesPanel({ copies, some_copies: some }) {
  const rows = some.map((copy) => [h("bdi", {}, copy.id), Object.values(copy.columns).map((cell) => h("div", {}, linkOrText(cell)))]);
  const title = `${counted(copies, "exact copy", "exact copies")}, with the same verdict`;
  return h("details", { className: "panel" }, h("summary", {}, title), table(rows));
}

// Returns the page's content, and what keeps it true while it is in view.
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
  const why = panel(
    "What the machine decided",
    isSpotCheck && h("p", { id: "spot-check" }, h("b", {}, "A spot check. "), "It was not flagged, but drawn at random to count what the model misses. Judge it like any other."),
    item.decision ? [h("p", { id: "reason" }, cause(item.decision)), scoreLine(item.decision)] : hint("No decision on it is stored, so it has never been in Review."),
    item.decision?.target && hint("Its words name a group: ", h("bdi", {}, item.decision.target), "."),
  );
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
