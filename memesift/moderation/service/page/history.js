// The History view has one row for each verdict, with the open disputes first.
import { cards, list, showAllButton, voteText } from "./cards.js";
import { address, button, form, h, heading, memeLink, moment, pager, select } from "./dom.js";
import { act, request, say } from "./service.js";

const VERDICTS = [
  ["", "All verdicts"],
  ["disputed", "Disputed"],
  ["remove", "Remove"],
  ["clear", "Clear"],
  ["not a meme", "Not a meme"],
];

// Returns the form that filters the history by words, verdict and moderator.
function filters(query, raters) {
  const apply = () => {
    location.hash = address("history", { words: words.value.trim(), verdict: verdict.value, rater: rater.value });
  };
  const words = h(
    "input",
    { id: "words", type: "search", value: query.words ?? "", placeholder: "Text, id or user", ariaLabel: "Search" },
  );
  const verdict = select("Verdict", VERDICTS, query.verdict, apply);
  const names = [...new Set([...raters, query.rater].filter(Boolean))];
  const rater = select("Moderator", [["", "All moderators"], ...names.map((name) => [name, name])], query.rater, apply);
  return form(apply, words, h("button", {}, "Search"), verdict, rater);
}

// Saves all verdicts as a CSV file.
async function download() {
  const href = URL.createObjectURL(await request("verdicts.csv", undefined, { patience: 300000 }));
  h("a", { href, download: "verdicts.csv" }).click();
  say("Exported all verdicts as verdicts.csv.");
}

// Returns a meme's votes, and a link to the page where its verdict can be changed.
function caption(meme) {
  const votes = meme.votes.map((vote) => h("li", {}, voteText(vote), " ", h("small", {}, moment(vote.time))));
  const open = memeLink(meme, meme.verdict === "disputed" ? "Settle it" : "Change");
  open.className = "button";
  return [h("ul", { className: "log" }, votes), open];
}

// Draws one page of the verdicts that fit the query.
export function verdicts(screen, query) {
  return screen.load(async () => {
    const { words, verdict, rater, start } = query;
    const { rows, next, raters } = await request("page/history", { words, verdict, rater, start });
    const figures = await cards(rows, caption);
    const none = words || verdict || rater ? "No verdict fits these filters." : "Nobody has voted yet.";
    const exporting = button("Export all as CSV", () => act(download), { id: "export" });
    screen.show([
      heading("History", "Every verdict: open disputes first, and then the latest."),
      h("div", { className: "row" }, filters(query, raters), showAllButton(figures), exporting),
      rows.length ? list(figures) : h("p", { className: "empty" }, none),
      pager("history", query, next),
    ]);
  });
}
