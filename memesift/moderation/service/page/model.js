// The Model view says what the model misses and whether a candidate is better, and can adopt it or go back.
import { cards, grid, showAllButton } from "./cards.js";
import {
  button,
  counted,
  h,
  heading,
  hint,
  isConfirmed,
  link,
  moment,
  nameOf,
  notice,
  number,
  panel,
  percent,
  table,
} from "./dom.js";
import { refreshCounts } from "./screen.js";
import { act, rater, request, say } from "./service.js";

const POLL = 1000; // milliseconds, while a task runs
const SHOWN = 12; // memes that change, in each direction
const DOING = {
  train: "training a candidate",
  compare: "comparing the models",
  rescore: "scoring the stored memes again",
};

// Has the service draw more spot checks, and says how many are waiting.
async function drawSpotChecks() {
  const waiting = await request("page/spot-checks", {}, { patience: 60000 });
  await refreshCounts();
  if (waiting) {
    say([`${counted(waiting, "spot check is", "spot checks are")} waiting in `, link("#review", "Review"), "."]);
  } else {
    say("No allowed meme is left to check.");
  }
}

// Returns the panel with the share of the memes to remove that the model misses.
async function missesPanel() {
  const { share, interval, checks, needed, missed, some_missed: examples } = await request("page/misses", {});
  const figures = await cards(examples);
  let estimate = "It is not known yet how much is missed.";
  if (share !== null) {
    const [low, high] = interval.map(percent);
    estimate = `About ${percent(share)} of the memes to remove were missed: most likely between ${low} and ${high}.`;
  }
  const lacking = checks < needed
    ? `That takes at least ${needed} answered spot checks.`
    : "That takes more spot checks, or more verdicts in Review.";
  const basis = `Moderators have answered ${counted(checks, "spot check")}, and chose Remove for ${number(missed)}.`;
  return panel(
    "What is missed",
    h("p", { id: "missed", className: "lead" }, estimate),
    share === null && h("p", {}, lacking),
    hint(
      basis,
      " A spot check is a meme that was allowed, and comes to Review at random. Each stands for many that nobody saw.",
    ),
    button("Send more spot checks to Review", () => act(drawSpotChecks), { id: "more-checks" }),
    figures.length > 0 && h(
      "details",
      {},
      h("summary", {}, "The spot checks that were removed"),
      showAllButton(figures),
      grid(figures),
    ),
  );
}

// Returns a sentence on how many labels a model has learned from.
function trainedOn({ labels, taught }) {
  const byJudge = taught ? `, and from ${counted(taught, "answer")} of a larger model` : "";
  return labels || taught
    ? `It learned from ${counted(labels, "judged meme")}${byJudge}.`
    : "It has learned from no verdicts yet.";
}

// Returns what the review queue would gain and lose under the candidate.
function effects({ newly_flagged: gained, no_longer_flagged: lost }) {
  const counts = (changes) => [changes.unlabelled, changes.positive, changes.negative].map(number);
  const rows = [["The candidate would also flag", ...counts(gained)], ["It would no longer flag", ...counts(lost)]];
  return [
    h(
      "p",
      { id: "effect" },
      `The review queue would gain ${counted(gained.unlabelled, "meme")} and lose ${number(lost.unlabelled)}.`,
    ),
    table(rows, ["", "No verdict", "Remove", "Clear"]),
    hint(
      "Copies count once. The table favours the candidate, which has learned from these very verdicts. " +
        "The memes themselves are at the end of this page.",
    ),
  ];
}

// Formats a value as `0.850 (0.810 to 0.890)`, or as `none` if it has no interval.
function withInterval(value, interval) {
  if (!interval) return "none";
  const [low, high] = interval;
  return `${value.toFixed(3)} (${low.toFixed(3)} to ${high.toFixed(3)})`;
}

// Returns the folded table of both models' figures.
function figuresBehind(comparison) {
  const row = (title, of) => [title, of(comparison.old), of(comparison.new)];
  const rows = [
    row("Kind", (side) => `${side.head} (${side.fingerprint})`),
    row("Labels", (side) => number(side.labels)),
    row(`Flags, of ${number(comparison.stored)} with copies`, (side) => number(side.flagged)),
    row("AUROC", (side) => withInterval(side.auroc, side.auroc_interval)),
    ["Gain", "", withInterval(comparison.auroc_gain, comparison.auroc_gain_interval)],
  ];
  const about =
    "AUROC is the chance that a meme to remove scores above one to clear, with its 95% interval. It is measured on " +
    `${counted(comparison.compared, "meme")}, each scored without having learned from it. ` +
    "Banks and any larger model are left out.";
  const notes = comparison.notes.map((note) => hint(`Note: ${note}.`));
  return h(
    "details",
    {},
    h("summary", {}, "The figures behind it, for engineers"),
    table(rows, ["", "In use", "Candidate"]),
    hint(about),
    notes,
  );
}

// Returns a panel of some memes whose decision would change, or null if there are none. Half of the places go to memes
// that have been judged.
async function changedMemes(title, changes) {
  const judged = changes.filter((change) => change.label !== null);
  const others = changes.filter((change) => change.label === null);
  const maxJudged = Math.max(SHOWN / 2, SHOWN - others.length);
  const examples = [...judged.slice(0, maxJudged), ...others].slice(0, SHOWN);
  if (!examples.length) return null;
  const memes = await request("page/summaries", examples.map(nameOf));
  const isFirstCopy = (meme) => meme === memes.find((other) => other.content === meme.content);
  const figures = await cards(memes.filter(isFirstCopy));
  const subheading = h("h3", {}, title, changes.length > examples.length && " (some examples)");
  const top = h("div", { className: "row" }, subheading, showAllButton(figures));
  return h("div", { className: "changes panel" }, top, grid(figures));
}

// Returns the panels of the memes that the candidate would also flag, and would no longer flag.
function changesPanels(comparison) {
  const changes = comparison?.changes ?? [];
  return Promise.all([
    changedMemes("The candidate would also flag these", changes.filter((change) => change.old === "allow")),
    changedMemes("The candidate would no longer flag these", changes.filter((change) => change.new === "allow")),
  ]);
}

class ModelView {
  constructor(screen) {
    this.screen = screen;
    this.hasAskedToCompare = false;
  }

  show() {
    return this.screen.load(() => this.draw());
  }

  // Draws the view. If the candidate has not been compared yet, it starts that once.
  async draw() {
    const [state, misses] = await Promise.all([request("page/model", {}), missesPanel()]);
    this.state = state;
    if (state.candidate && !state.comparison && !state.task?.running && !this.hasAskedToCompare) {
      this.hasAskedToCompare = true;
      await request("page/task", { name: "compare", rater: rater() });
      return this.draw();
    }
    const top = heading(
      "Model",
      "The model decides which memes come to Review. " +
        "It learns from your verdicts only when someone trains a new one here, and adopts it.",
    );
    const panels = [this.taskLine(), this.candidatePanel(), this.inUsePanel(), misses];
    this.screen.show([top, panels, await changesPanels(state.comparison)]);
    if (state.task?.running) this.followTask();
  }

  // Polls until the running task has ended, and then draws the view again.
  async followTask() {
    const followed = this.state;
    let task = followed.task;
    while (task?.running) {
      await new Promise((resolve) => setTimeout(resolve, POLL));
      if (!this.screen.isCurrent || this.state !== followed) return;
      ({ task } = await request("page/model", {}, { isQuiet: true }).catch(() => followed));
    }
    await this.show();
  }

  // Returns the line on the task that is running or ran last, if there is anything to say.
  taskLine() {
    const { task } = this.state;
    if (!task) return null;
    const since = moment(1000 * task.started);
    if (task.running) {
      return h(
        "p",
        { id: "running", className: "notice" },
        h("bdi", {}, task.rater),
        ` has been ${DOING[task.name]} since ${since}. You may leave this page meanwhile.`,
      );
    }
    if (task.failed) {
      return h("p", { id: "ended", className: "notice" }, `On ${since}, ${DOING[task.name]} failed. ${task.message}`);
    }
    return task.name !== "compare" && h("p", { id: "ended", className: "hint" }, `${since}: ${task.message}`);
  }

  // Returns a button that starts the task `name`.
  taskButton(name, label, properties = {}) {
    const start = async () => {
      say("");
      await request("page/task", { name, rater: rater() });
      await this.show();
    };
    return button(label, () => act(start), { id: name, disabled: this.state.task?.running, ...properties });
  }

  // Returns a button that puts the candidate or the previous model in use. With a `question`, it asks first.
  useButton(name, label, question, properties) {
    const use = async () => {
      if (question && !(await isConfirmed(question, label))) return;
      await act(async () => {
        await request("page/use", { name, fingerprint: this.state[name].fingerprint }, { patience: 60000 });
        say(`The ${name === "candidate" ? "candidate" : "previous model"} is now in use, and decides on new memes.`);
        await this.show();
      });
    };
    return button(label, use, { disabled: this.state.task?.running, ...properties });
  }

  // Returns the panel on the model in use, with the buttons that train, rescore and go back.
  inUsePanel() {
    const { in_use: model, previous, can_train: canTrain, is_queue_outdated: isOutdated } = this.state;
    const news = model.new_votes
      ? `${counted(model.new_votes, "verdict is", "verdicts are")} new to it.`
      : "No verdict is new to it.";
    const builtIn =
      "This is the built-in model, which can't be retrained here. " +
      "Whoever runs the service can start it with a model of its own.";
    return panel(
      "The model in use",
      h("p", { id: "in-use" }, `${trainedOn(model)} ${news}`),
      !canTrain && hint(builtIn),
      isOutdated && h(
        "p",
        { id: "outdated-queue", className: "notice" },
        "Another model made the review queue. Score the stored memes again to bring it up to date.",
      ),
      h(
        "div",
        { className: "row" },
        canTrain && this.taskButton(
          "train",
          "Train a candidate",
          { className: this.state.candidate || isOutdated ? "" : "primary" },
        ),
        this.taskButton("rescore", "Score the stored memes again", { className: isOutdated ? "primary" : "" }),
        previous && this.useButton(
          "previous",
          "Go back to the previous model",
          `Use the previous model again? ${trainedOn(previous)}`,
          { id: "back" },
        ),
      ),
      hint(
        canTrain && "Training changes nothing until you adopt the candidate. ",
        "Scoring again fills Review anew with what this model and the banks flag. No verdict changes.",
      ),
    );
  }

  // Returns the panel that says whether the candidate is better, or null if there is no candidate.
  candidatePanel() {
    const { candidate, comparison, compared_at: comparedAt } = this.state;
    if (!candidate) return null;
    const newer = counted(candidate.new_votes, "verdict has", "verdicts have");
    const outdated = candidate.new_votes > 0 && h(
      "p",
      { id: "outdated-candidate", className: "notice" },
      `${newer} come or changed since it was trained. Train a candidate again to include that.`,
    );
    if (!comparison) {
      return panel(
        "The candidate",
        h("p", {}, trainedOn(candidate), " It has not been compared with the model in use yet."),
        outdated,
        this.taskButton("compare", "Compare them"),
      );
    }
    const isBetter = comparison.conclusion === "better";
    const adopt = isBetter
      ? this.useButton("candidate", "Adopt the candidate", null, { id: "adopt", className: "primary" })
      : this.useButton("candidate", "Adopt it anyway", `${comparison.sentence} Use it all the same?`, { id: "adopt" });
    return panel(
      "The candidate",
      h("p", { id: "conclusion", className: "lead" }, comparison.sentence),
      h("p", {}, isBetter ? "You can adopt it, and go back at any time." : "Keep the model in use for now."),
      outdated,
      effects(comparison),
      h(
        "div",
        { className: "row" },
        adopt,
        this.taskButton("compare", "Compare again"),
        h("small", {}, `Compared on ${moment(1000 * comparedAt)}`),
      ),
      figuresBehind(comparison),
    );
  }
}

export const model = (screen) => new ModelView(screen).show();
