// These views show the banks with their entries, and one entry with what it has matched.
import { cards, figure, grid, list, showAllButton, thumbnails, verdictChip } from "./cards.js";
import {
  address,
  button,
  counted,
  form,
  h,
  heading,
  hint,
  isConfirmed,
  link,
  memeLink,
  moment,
  notice,
  pager,
  panel,
  quoted,
  select,
} from "./dom.js";
import { act, request, say } from "./service.js";

const EFFECTS = { block: "blocks", allow: "allows" };

// Returns a sentence on who added an entry, when and why.
function origin({ raters, reason, follows_verdict: followsVerdict, action, added }) {
  const who = raters.length ? ["by ", h("bdi", {}, raters.join(" and "))] : "by someone who left no name";
  const vote = action === "block" ? "Remove" : "Clear";
  const why = followsVerdict ? `with a vote to ${vote}` : h("bdi", {}, reason ?? "no reason was given");
  return ["Added ", who, ` on ${moment(added)}: `, why, "."];
}

// Asks for confirmation, takes the entry out of its bank, and then calls `afterwards`.
async function takeOut(entry, afterwards) {
  const effect = entry.action === "block" ? "no longer be blocked by it" : "no longer be allowed by it";
  const question = [
    "Take this entry out of the bank ",
    quoted(entry.bank),
    `? New reposts will ${effect}. No verdict changes.`,
  ];
  if (!(await isConfirmed(question, "Take it out"))) return;
  await act(async () => {
    const { some_matched: matched } = await request("page/entry", { key: entry.key });
    await request("page/take-out", { key: entry.key });
    const unjudged = matched.filter((meme) => !meme.verdict).map((meme) => [" ", memeLink(meme)]);
    const earlier =
      unjudged.length > 0 && [" These posts that it matched keep that decision until someone judges them:", unjudged];
    say(["The entry is out of the bank ", quoted(entry.bank), ".", earlier]);
    await afterwards();
  });
}

// Returns a figure for each entry, with its origin, its matches and a button that takes it out.
async function entryFigures(entries, afterTakingOut) {
  const memes = entries.flatMap((entry) => entry.meme ?? []);
  const images = await thumbnails(memes);
  return entries.map((entry) => {
    const { meme, pdq } = entry;
    const withoutMeme = pdq ? `Known only by its hash, ${pdq.slice(0, 12)}…` : "Its image is gone";
    const name = meme ? [verdictChip(meme), memeLink(meme)] : h("span", {}, withoutMeme);
    const contradicts = entry.is_live && meme?.verdict === (entry.action === "block" ? "clear" : "remove");
    const matched = `Has matched ${counted(entry.matched, "meme")}`;
    return figure(
      images[memes.indexOf(meme)],
      { text: entry.text },
      h("div", { className: "title" }, name),
      !entry.is_live && notice(`Paused: it ${EFFECTS[entry.action]} nothing while the verdict disagrees with it.`),
      contradicts && notice(
        `It still ${EFFECTS[entry.action]} reposts, against its verdict. Take it out to stop that.`,
      ),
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

// Returns the folded form that makes a new bank to block.
function newBankForm() {
  const name = h(
    "input",
    { id: "new-bank", required: true, maxLength: 100, placeholder: "Name", ariaLabel: "The new bank's name" },
  );
  const create = async () => {
    await request("page/new-bank", { name: name.value, action: "block" });
    location.hash = address("banks", { bank: name.value.trim() });
  };
  const about = hint(
    "With several banks to block, moderators choose among them in Review. " +
      "Banks to allow are filled by whoever runs the service.",
  );
  return h(
    "details",
    { className: "panel" },
    h("summary", {}, "Make another bank to block"),
    about,
    form(() => act(create), name, h("button", {}, "Make it")),
  );
}

// Returns a bank's value and text for the drop-down list.
function bankOption({ name, action, entries }) {
  return [name, `${name}: ${EFFECTS[action]} ${counted(entries, "meme")}`];
}

// Draws one page of a bank's entries.
export function banks(screen, query) {
  const draw = async () => {
    const { banks: all, shown, entries, next } = await request(
      "page/banks",
      { bank: query.bank, words: query.words, start: query.start },
    );
    const top = heading(
      "Banks",
      "A bank is a list of known memes. Their reposts are blocked, or allowed, at once. " +
        "A repost with something added or changed is not.",
    );
    if (!shown) {
      const about = hint("“Remove and block reposts” in Review makes the first one.");
      return screen.show([
        top,
        h("div", { className: "empty" }, h("h2", {}, "There is no bank yet."), about),
        newBankForm(),
      ]);
    }
    const figures = await entryFigures(entries, () => screen.load(draw));
    const apply = () => {
      location.hash = address("banks", { bank: bank.value, words: words.value.trim() });
    };
    const bank = Object.assign(select("Bank", all.map(bankOption), shown, apply), { id: "bank" });
    const words = h(
      "input",
      { id: "words", type: "search", value: query.words ?? "", placeholder: "Text, id or hash", ariaLabel: "Search" },
    );
    const none = query.words ? "No entry has these words." : "This bank is empty.";
    screen.show([
      top,
      h("div", { className: "row" }, form(apply, bank, words, h("button", {}, "Search")), showAllButton(figures)),
      entries.length ? list(figures) : h("p", { className: "empty" }, none),
      pager("banks", { ...query, bank: shown }, next),
      newBankForm(),
    ]);
  };
  return screen.load(draw);
}

// Draws one entry, with the memes that it has matched.
export function entry(screen, query) {
  return screen.load(async () => {
    const report = await request("page/entry", { key: query.key });
    const bank = address("banks", { bank: report.bank });
    const matched = await cards(report.some_matched);
    const afterTakingOut = () => {
      screen.show([heading("The entry is out of its bank", link(bank, "Back to the bank")), matchedPanel]);
    };
    const figures = await entryFigures([report], afterTakingOut);
    const onlyNewest = report.matched > matched.length && hint(`These are the newest ${matched.length}.`);
    const matchedPanel = panel(
      `It has matched ${counted(report.matched, "meme")}`,
      onlyNewest,
      showAllButton(matched),
      grid(matched),
    );
    const title = ["An entry of the bank ", link(bank, h("bdi", {}, report.bank))];
    screen.show([heading(title, `This bank ${EFFECTS[report.action]} reposts.`), list(figures), matchedPanel]);
  });
}
