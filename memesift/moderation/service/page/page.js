// Open the view that the address names, handle the keys, and keep the page up to date.
import { banks, entry } from "./banks.js";
import { $, form, h, heading, save, saved } from "./dom.js";
import { verdicts } from "./history.js";
import { model } from "./model.js";
import { label, meme, review } from "./queues.js";
import { Screen, refreshCounts } from "./screen.js";
import { search } from "./search.js";
import { act, isUnreachable, rater, request, say, whileBusy } from "./service.js";
import { finishPending } from "./votes.js";

const VIEWS = { review, label, meme, search, history: verdicts, banks, entry, model };
const TABS = { meme: "history", entry: "banks" }; // for the views without a tab of their own
const POLL = 5000; // milliseconds
const TYPING = 1500; // milliseconds after a key that means nothing here, in which no key counts

// Draws the welcome form, which asks for the rater's name, and for the token if the service needs one.
async function start(screen) {
  const refusal = await request("page/status", { rater: "?" }).then(() => null, (error) => error.status);
  const name = h("input", { id: "rater", required: true, maxLength: 100, pattern: ".*\\S.*", value: rater() ?? "" });
  const token = h("input", { id: "token", type: "password", autocomplete: "off", required: true });
  const begin = () => {
    save("rater", name.value.trim());
    localStorage.setItem("rater", name.value.trim());
    if (token.value) save("token", token.value);
    const next = saved("address", "#review");
    if (location.hash === next) route();
    else location.hash = next;
  };
  const asksToken = saved("token", "") ? "That token was refused. The service's token" : "The service's token";
  const fields = form(
    begin,
    h("label", {}, "Your name, which colleagues see beside your votes", name),
    refusal === 401 && h("label", {}, asksToken, token),
    h("button", { className: "primary" }, "Start"),
  );
  screen.show(
    h(
      "div",
      { id: "start", className: "panel" },
      heading("Welcome", "The memes here may be offensive. Each stays blurred until you show it."),
      fields,
    ),
  );
  (name.value && refusal === 401 ? token : name).focus();
}

// Draws the view that the address names. Without a rater or a known view, it draws the welcome form.
function route() {
  const [view, query] = (location.hash.slice(1) || "review").split(/\?(.*)/s);
  const screen = new Screen();
  const isStart = !rater() || !Object.hasOwn(VIEWS, view);
  if (Object.hasOwn(VIEWS, view)) save("address", location.hash || "#review");
  if (!saved("pending", null)) say("");
  $("#tabs").hidden = isStart;
  const currentTab = `#${TABS[view] ?? view}`;
  for (const tab of $("#tabs").children) tab.ariaCurrent = tab.hash === currentTab ? "page" : null;
  scrollTo(0, 0);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  whileBusy(() => (isStart ? start(screen) : VIEWS[view](screen, parameters)));
}

// Polls the service, since colleagues vote, memes arrive and a service comes back without a key being pressed here.
async function keepUpToDate() {
  const screen = Screen.current;
  const isIdle = !document.body.ariaBusy && !document.hidden && !$("#tabs").hidden;
  const wasUnreachable = isUnreachable();
  const hasAnswered = isIdle && (await refreshCounts({ isQuiet: true }).then(() => true, () => false));
  if (hasAnswered && screen.isCurrent) {
    if (wasUnreachable && $("#status.passing")) {
      route();
      say("The service is back, and the page shows how things stand.");
    } else if (screen.refresh) await act(screen.refresh);
  }
  setTimeout(keepUpToDate, POLL);
}

let typingEnds = null;

// Turns the keys off for a moment, so that someone who types a word here does not vote by accident. Only a key that
// means nothing makes the pause longer.
function pauseKeys() {
  clearTimeout(typingEnds);
  $("#actions").dataset.paused = "That key does nothing here, so keys are off for a moment.";
  typingEnds = setTimeout(() => delete $("#actions").dataset.paused, TYPING);
}

// Clicks the button that belongs to the pressed key, unless the key is meant for a control or for the browser.
function press(event) {
  const isForControl = event.target.matches("input:not([type=checkbox]), select") || $("dialog");
  const pressesControl = event.key === " " && event.target.matches("button, summary, input");
  if (isForControl || pressesControl || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key.length > 1 || !$("#actions button")) return;
  const buttons = [...document.querySelectorAll("[data-key]")];
  const target = buttons.find((other) => other.dataset.key === event.key.toLowerCase());
  if (!target && event.key === " ") return;
  event.preventDefault();
  if (!target) pauseKeys();
  else if (!event.repeat && !$("#actions").dataset.paused) target.click();
}

// Applies the theme `light` or `dark`, or the system's for null, and lets the button switch to the other.
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.style.colorScheme = theme ?? "";
  $("#theme").textContent = isDark ? "Light mode" : "Dark mode";
  $("#theme").onclick = (event) => {
    if (event.detail) $("#theme").blur();
    localStorage.setItem("theme", isDark ? "light" : "dark");
    setTheme(localStorage.getItem("theme"));
  };
}

setTheme(localStorage.getItem("theme"));
document.addEventListener("keydown", press);
for (const kind of ["dragover", "drop"]) document.addEventListener(kind, (event) => event.preventDefault());
await act(finishPending);
const answer = [...$("#status").childNodes]; // `route` would clear what was said of the pending votes
addEventListener("hashchange", route);
route();
say(answer);
setTimeout(keepUpToDate, POLL);
