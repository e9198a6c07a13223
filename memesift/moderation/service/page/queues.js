// These views put one meme before a rater: Review, Label, and a meme by its address.
import { address, button, counted, h, heading, hint, link, memeLink, nameOf, number, panel, percent } from "./dom.js";
import { Judging, inFull } from "./item.js";
import { action, team } from "./screen.js";
import { act, rater, request, say } from "./service.js";
import { addStep, cast, ownVote, setSteps, stepsOf, undo } from "./votes.js";

const LOOK_AGAIN = 60000; // milliseconds, after which what a colleague held may be free

// A queue holds what Review and Label share. `route` hands out the memes, and `draw` shows its reply.
class Queue {
  constructor(screen, view, route, draw) {
    Object.assign(this, { screen, view, route, draw });
  }

  get skipped() {
    return stepsOf(this.view).flatMap((step) => step.skipped ?? []);
  }

  // Asks for the next meme, or for the one that is `wanted`, and draws it.
  async show(wanted = null, options = {}) {
    if (!this.screen.isCurrent) return;
    await this.screen.load(async () => {
      const reply = await request(
        this.route,
        { rater: rater(), skipped: this.skipped, wanted: wanted && nameOf(wanted) },
      );
      this.draw(reply, options);
      if (this.screen.isCurrent) scrollTo(0, 0);
    });
  }

  // Returns the `Judging` of an item. After a vote it goes on to the next. If the vote was not saved, the rater stays
  // at the meme, and sees what has become of it.
  judging(item, options) {
    const decide = async (choice) => {
      const [{ status }] = await cast(this.view, [item], choice);
      await this.show(status === "saved" ? null : item, { wasShown: status === "conflict" });
    };
    return new Judging(item, decide, options);
  }

  skipAction(item) {
    const isDecided = item.verdict && item.verdict !== "disputed";
    const skip = async () => {
      if (!isDecided) addStep(this.view, { skipped: nameOf(item) });
      say(["Skipped ", memeLink(item), "."]);
      await this.show();
    };
    return action("s", isDecided ? "Next" : "Skip", () => act(skip));
  }

  undoAction() {
    const back = async () => {
      const meme = await undo(this.view);
      if (meme) await this.show(meme);
    };
    return action("u", "Undo", () => act(back), { ariaDisabled: String(!stepsOf(this.view).length) });
  }

  // Draws the empty queue, with the ways to the skipped memes and to the disputes.
  showEnd(top, title, ...more) {
    const again = () => {
      setSteps(this.view, stepsOf(this.view).filter((step) => !step.skipped));
      return this.show();
    };
    const skipCount = this.skipped.length;
    const againButton = button("Go through them", () => act(again), { id: "again" });
    const skipped = skipCount > 0 && h("p", {}, `You skipped ${counted(skipCount, "meme")}. `, againButton);
    const toSettle = link(
      address("history", { verdict: "disputed" }),
      `${counted(team.disputes, "dispute")} to settle`,
    );
    const disputes = team.disputes > 0 && h("p", {}, toSettle);
    const end = h("div", { id: "empty", className: "empty" }, h("h2", {}, title), more, skipped, disputes);
    this.screen.show([top, end], [this.undoAction()]);
  }
}

// Draws the Review view, which hands out flagged memes and spot checks.
export function review(screen) {
  const top = () =>
    heading(
      "Review",
      "Flagged memes, the worst first, and some spot checks. Remove takes a meme down, and Clear lets it stay.",
    );
  const draw = ({ item, is_spot_check: isSpotCheck, held }, options) => {
    if (!item) {
      const taken = held.map((meme) => {
        const open = button("Open it anyway", () => act(() => queue.show(meme)), { className: "anyway" });
        return h("p", {}, h("bdi", {}, meme.rater), " is reviewing ", h("bdi", {}, meme.id), ". ", open);
      });
      queue.showEnd(top(), "Nothing is waiting for you.", taken, hint("New memes appear here by themselves."));
      const { open } = team;
      const heldUntil = held.length ? Date.now() + LOOK_AGAIN : Infinity;
      screen.refresh = () => (team.open !== open || Date.now() > heldUntil) && queue.show();
      return;
    }
    const judging = queue.judging(item, options);
    const { content, watched } = inFull(judging, { isSpotCheck, holder: held[0]?.rater });
    const actions = [judging.verdictActions(), judging.bankAction(), queue.skipAction(item), queue.undoAction()];
    screen.show([top(), content], actions, watched);
  };
  const queue = new Queue(screen, "review", "queue/next", draw);
  return queue.show();
}

// Returns the panel that says how much is labelled, and how often moderators agree.
function progress({ done, total, shared, agreed }) {
  let agreement = "No meme has been judged by two moderators yet.";
  if (shared) {
    const counts = `${number(agreed)} of ${counted(shared, "meme")}`;
    agreement = `Moderators agreed on ${counts} with more than one vote (${percent(agreed / shared)}).`;
  }
  return panel(
    "Progress",
    h("progress", { max: total || 1, value: done, ariaLabel: "Labelled memes" }),
    h("p", { id: "progress" }, `${number(done)} of ${counted(total, "meme")} are labelled, with copies counted once.`),
    h("p", { id: "agreement" }, agreement),
    hint(
      "One meme in five has already been judged by a colleague, to measure that. " +
        "You see their vote and the model's opinion after you have voted.",
    ),
  );
}

// Draws the Label view, which hands out the memes that would teach the model most.
export function label(screen) {
  const top = () =>
    heading(
      "Label",
      "Memes that would teach the model most, flagged or not. Your votes count as they do in Review: " +
        "Remove takes a meme down.",
    );
  const draw = (reply, options) => {
    if (!reply.item) return queue.showEnd([top(), progress(reply)], "No meme is left for you to label.");
    const judging = queue.judging(reply.item, options);
    const notMeme = action("x", "Not a meme", () => judging.choose({ vote: "not a meme" }), { className: "long" });
    const aside = h(
      "aside",
      {},
      progress(reply),
      hint("“Not a meme” leaves an image out of training, and takes no action on it."),
    );
    const actions = [judging.verdictActions(), notMeme, queue.skipAction(reply.item), queue.undoAction()];
    screen.show([top(), h("div", { id: "item" }, judging.figure, aside)], actions);
  };
  const queue = new Queue(screen, "label", "page/label", draw);
  return queue.show();
}

// Draws the meme that the query names, where its verdict can be changed.
export function meme(screen, query) {
  const view = address("meme", nameOf(query));
  const show = (options) => screen.load(async () => draw(await request("item", nameOf(query)), options));
  const draw = (item, options) => {
    const decide = async (choice) => {
      const [{ status }] = await cast(view, [item], choice);
      await show({ wasShown: judging.hasBeenSeen && status !== "changed" });
    };
    const back = async () => {
      if (await undo(view)) await show({ wasShown: judging.hasBeenSeen });
    };
    const judging = new Judging(item, decide, options);
    const takeBack = ownVote(item) && action("t", "Withdraw my vote", () => act(() => decide({ vote: null })));
    const undoing = stepsOf(view).length > 0 && action("u", "Undo my last step", () => act(back));
    const { content, watched } = inFull(judging);
    const top = heading(h("bdi", {}, item.id), "Vote here to judge this meme, or to correct a verdict.");
    screen.show([top, content], [judging.verdictActions(), judging.bankAction(), takeBack, undoing], watched);
  };
  return show();
}
