// Each visit to a view draws on a screen of its element. The counts in the header are kept here too.
import { $, button, counted, h, nameOf, number, present } from "./dom.js";
import { Silence, rater, request, whileBusy } from "./service.js";

// Once the reader has gone elsewhere, what a late reply draws is dropped.
export class Screen {
  static current = null;

  constructor() {
    Screen.current = this;
    this.show([]);
  }

  get isCurrent() {
    return Screen.current === this;
  }

  // Replaces the page's content and its actions. `watched` is the meme in view, with an `update` function for what
  // colleagues have done to it.
  show(content, actions = [], watched = null) {
    if (!this.isCurrent) return;
    this.watched = watched;
    this.refresh = null; // what to do now and then, while the service answers
    $("main").replaceChildren(...present([content]));
    this.showActions(actions);
  }

  showActions(actions) {
    if (this.isCurrent) $("#actions").replaceChildren(...present(actions));
  }

  // Refreshes the counts, and runs `draw`. If that fails, the screen says so in place of what is out of date, and tries
  // again once the service is back.
  async load(draw) {
    try {
      await whileBusy(() => refreshCounts().then(draw));
    } catch (error) {
      const again = () => this.load(draw);
      this.show(h("div", { className: "empty", id: "failure" }, h("p", {}, error.message), button("Try again", again)));
      if (error instanceof Silence) this.refresh = again;
    }
  }
}

// This holds the service's latest status: the rater's name, the banks that block, and the counts.
export const team = { rater: null, banks: [], disputes: 0 };

// Fetches the status, and updates the header and the meme in view with it.
export async function refreshCounts(options) {
  const { watched } = Screen.current;
  const status = await request("page/status", { rater: rater(), in_view: watched && nameOf(watched.meme) }, options);
  Object.assign(team, status);
  $("#me").replaceChildren(h("bdi", {}, status.rater), ` · ${counted(status.votes, "vote")}`);
  $("#open").textContent = status.open ? number(status.open) : "";
  $("#disputes").textContent = status.disputes ? number(status.disputes) : "";
  watched?.update(status.in_view);
}

// Returns a button for the bar at the foot of the page, which `key` also presses.
export function action(key, label, work, properties = {}) {
  const keyName = key === " " ? "Space" : key.toUpperCase();
  const element = button([h("span", {}, label), h("kbd", {}, keyName)], work, properties);
  element.dataset.key = key;
  return element;
}
