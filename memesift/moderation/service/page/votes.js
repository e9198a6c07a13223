// Send votes until the service has answered, say what the verdict then is, and remember how to undo them.
import { capitalised, counted, h, memeLink, nameOf, save, saved } from "./dom.js";
import { team } from "./screen.js";
import { Silence, rater, request, say } from "./service.js";

const RETRY_AFTER = 2000; // milliseconds
const MAX_STEPS = 2000;

// A step of a view is a skipped meme, or the votes that would undo what was cast.
const stepsKey = (view) => `steps of ${rater()} in ${view}`;
export const stepsOf = (view) => saved(stepsKey(view), []);
export const setSteps = (view, steps) => save(stepsKey(view), steps.slice(-MAX_STEPS));
export const addStep = (view, step) => setSteps(view, [...stepsOf(view), step]);

export const ownVote = (meme) => meme.votes?.find((vote) => vote.rater === team.rater);

// Returns the rater's vote as it could be cast again. Once a colleague has settled anew, it no longer settles.
function standingVote(meme) {
  const ratersVote = ownVote(meme);
  if (!ratersVote) return { vote: null };
  const lastSettling = meme.votes.findLast((vote) => vote.settles);
  return { vote: ratersVote.vote, bank: ratersVote.bank, settles: ratersVote === lastSettling };
}

// Casts the same vote on each of the memes, and returns the outcomes. It counts only for each meme as it was shown.
// `choice` has the `vote`, and may have `bank` and `settles`. To vote the same way again takes nothing away: the meme
// stays in its bank.
export function cast(view, memes, choice) {
  const undoing = memes.map((meme) => ({ ...nameOf(meme), content: meme.content, ...standingVote(meme) }));
  const votes = memes.map((meme, place) => {
    const kept = undoing[place].vote === choice.vote ? undoing[place] : {};
    return { ...kept, ...nameOf(meme), content: meme.content, step: meme.step, ...choice };
  });
  return deliver({ view, rater: rater(), votes, undoing });
}

// Undoes the view's last step, and returns the meme that it was about, or null if there is no step.
export async function undo(view) {
  const last = stepsOf(view).at(-1);
  if (!last) {
    say("There is nothing to undo here.");
    return null;
  }
  if (last.undoing) {
    await deliver({ view, rater: rater(), votes: last.undoing });
    return last.undoing[0];
  }
  setSteps(view, stepsOf(view).slice(0, -1));
  say("Back at the meme that you skipped.");
  return last.skipped;
}

// Sends again the votes that had no answer yet when the page was reloaded.
export async function finishPending() {
  const pending = saved("pending", null);
  if (pending) await deliver(pending);
}

// Sends the pending votes, updates the view's steps, and returns the outcomes. Without `undoing`, the votes themselves
// undo the view's last step.
async function deliver(pending) {
  const { view, votes, undoing } = pending;
  save("pending", pending);
  say("Saving…");
  let outcomes;
  try {
    outcomes = await untilAnswered({ rater: pending.rater, votes });
  } catch (error) {
    error.message = `${error.status === 500 ? "This may not be saved." : "Not saved."} ${error.message}`;
    throw error;
  } finally {
    save("pending", null);
  }
  const undoable = undoing?.filter((_, place) => outcomes[place].status === "saved");
  if (!undoing) setSteps(view, stepsOf(view).slice(0, -1));
  else if (undoable.length) addStep(view, { undoing: undoable });
  report(pending, outcomes);
  return outcomes;
}

// Sends votes again and again until the service answers, and returns their outcomes.
async function untilAnswered(body) {
  for (;;) {
    try {
      return await request("votes", body);
    } catch (error) {
      if (!(error instanceof Silence)) throw error;
      say("No answer yet, so your vote may or may not be saved. It is being sent again, and counts once.", "failed");
      await new Promise((resolve) => setTimeout(resolve, RETRY_AFTER));
    }
  }
}

// Says what became of the votes, with a line for each meme whose verdict is not the one that was asked for.
function report({ view, votes, undoing }, outcomes) {
  const isAsAsked = (outcome, place) => {
    const asked = votes[place].vote;
    return outcome.status === "saved" && (!asked || outcome.meme.verdict === asked);
  };
  const surprises = outcomes.filter((outcome, place) => !isAsAsked(outcome, place));
  const line = (outcome) => h("span", { className: "line" }, memeLink(outcome), ": ", outcome.message);
  const kind = surprises.length ? "warning" : "";
  if (outcomes.length === 1) {
    const [{ model_flags: flags }] = outcomes;
    const showsOpinion = view === "label" && undoing && flags !== null;
    const opinion = showsOpinion && h("span", { id: "opinion" }, `The model would ${flags ? "flag" : "allow"} it.`);
    return say([line(outcomes[0]), opinion], kind);
  }
  const done = counted(outcomes.length - surprises.length, "meme");
  const summary = undoing ? `Saved. The verdict on ${done} is ${capitalised(votes[0].vote)}.` : `Undone for ${done}.`;
  say([surprises.length < outcomes.length && summary, surprises.map(line)], kind);
}
