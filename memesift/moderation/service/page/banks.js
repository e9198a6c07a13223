// The banks with their entries, and one entry with what it has matched.
import { cards, figure, grid, list, showAllButton, thumbnails, verdictChip } from "./cards.js";
import { address, button, counted, form, h, heading, hint, isConfirmed, link, memeLink, moment, notice } from "./dom.js";
import { pager, panel, quoted, select } from "./dom.js";
import { act, request, say } from "./service.js";

const EFFECTS = { block: "blocks", allow: "allows" };

function origin({ raters, reason, follows_verdict: followsVerdict, action, added }) {
  const who = raters.length ? ["by ", h("bdi", {}, raters.join(" and "))] : "by someone who left no name";
  const why = followsVerdict ? `with a vote to ${action === "block" ? "Remove" : "Clear"}` : h("bdi", {}, reason ?? "no reason was given");
  return ["Added ", who, ` on ${moment(added)}: `, why, "."];
}

async function takeOut(entry, afterwards) {
  const effect = entry.action === "block" ? "no longer be blocked by it" : "no longer be allowed by it";
  const question = ["Take this entry out of the bank ", quoted(entry.bank), `? New reposts will ${effect}. No verdict changes.`];
  if (!(await isConfirmed(question, "Take it out"))) return;
  await act(async () => {
    const { some_matched: matched } = await request("page/entry", { key: entry.key });
    await request("page/take-out", { key: entry.key });
    const unjudged = matched.filter((meme) => !meme.verdict).map((meme) => [" ", memeLink(meme)]);
    const earlier = unjudged.length > 0 && [" These posts that it matched keep that decision until someone judges them:", unjudged];
    say(["The entry is out of the bank ", quoted(entry.bank), ".", earlier]);
    await afterwards();
  });
}

async function entryFigures(entries, afterTakingOut) {
  const memes = entries.flatMap((entry) => entry.meme ?? []);
  const images = await thumbnails(memes);
  return entries.map((entry) => {
    const { meme, pdq } = entry;
    const name = meme ? [verdictChip(meme), memeLink(meme)] : h("span", {}, pdq ? `Known only by its hash, ${pdq.slice(0, 12)}…` : "Its image is gone");
    const contradicts = entry.is_live && meme?.verdict === (entry.action === "block" ? "clear" : "remove");
    const matched = `Has matched ${counted(entry.matched, "meme")}`;
    return figure(
      images[memes.indexOf(meme)],
      { text: entry.text },
      h("div", { className: "title" }, name),
      !entry.is_live && notice(`Paused: it ${EFFECTS[entry.action]} nothing while the verdict disagrees with it.`),
      contradicts && notice(`It still ${EFFECTS[entry.action]} reposts, against its verdict. Take it out to stop that.`),
      h("p", { className: "origin" }, origin(entry)),
      h(
        "div",
        { className: "row" },
        entry.matched ? link(address("entry", { key: entry.key }), matched) : h("small", {}, "No match is on record"),
        button("Take out", () => takeOut(entry, afterTakingOut), { className: "take-out" }),
      ),
    );
  });
}

function newBankForm() {
  const name = h("input", { id: "new-bank", required: true, maxLength: 100, placeholder: "Name", ariaLabel: "The new bank's name" });
  const create = async () => {
    await request("page/new-bank", { name: name.value, action: "block" });
    location.hash = address("banks", { bank: name.value.trim() });
  };
  const about = hint("With several banks to block, moderators choose among them in Review. Banks to allow are filled by whoever runs the service.");
  return h("details", { className: "panel" }, h("summary", {}, "Make another bank to block"), about, form(() => act(create), name, h("button", {}, "Make it")));
}

export function banks(screen, query) {
  const draw = async () => {
    const { banks: all, shown, entries, next } = await request("page/banks", { bank: query.bank, words: query.words, start: query.start });
    const top = heading("Banks", "A bank is a list of known memes. Their reposts are blocked, or allowed, at once. A repost with something added or changed is not.");
    if (!shown) {
      const about = hint("“Remove and block reposts” in Review makes the first one.");
      return screen.show([top, h("div", { className: "empty" }, h("h2", {}, "There is no bank yet."), about), newBankForm()]);
    }
    const figures = await entryFigures(entries, () => screen.load(draw));
    const apply = () => {
      location.hash = address("banks", { bank: bank.value, words: words.value.trim() });
    };
    const titled = ({ name, action, entries: count }) => [name, `${name}: ${EFFECTS[action]} ${counted(count, "meme")}`];
    const bank = Object.assign(select("Bank", all.map(titled), shown, apply), { id: "bank" });
    const words = h("input", { id: "words", type: "search", value: query.words ?? "", placeholder: "Text, id or hash", ariaLabel: "Search" });
    screen.show([
      top,
      h("div", { className: "row" }, form(apply, bank, words, h("button", {}, "Search")), showAllButton(figures)),
      entries.length ? list(figures) : h("p", { className: "empty" }, query.words ? "No entry has these words." : "This bank is empty."),
      pager("banks", { ...query, bank: shown }, next),
      newBankForm(),
    ]);
  };
  return screen.load(draw);
}

export function entry(screen, query) {
  return screen.load(async () => {
    const found = await request("page/entry", { key: query.key });
    const bank = address("banks", { bank: found.bank });
    const matched = await cards(found.some_matched);
    const afterTakingOut = () => {
      screen.show([heading("The entry is out of its bank", link(bank, "Back to the bank")), matchedPanel]);
    };
    const own = await entryFigures([found], afterTakingOut);
    const some = found.matched > matched.length && hint(`These are the newest ${matched.length}.`);
    const matchedPanel = panel(`It has matched ${counted(found.matched, "meme")}`, some, showAllButton(matched), grid(matched));
    screen.show([heading(["An entry of the bank ", link(bank, h("bdi", {}, found.bank))], `This bank ${EFFECTS[found.action]} reposts.`), list(own), matchedPanel]);
  });
}
