// Send requests to the service, and say at the foot of the page what became of them.
import { $, present, saved } from "./dom.js";

const SLOW = 1500; // milliseconds, after which the page says that it is waiting
const PATIENCE = 10000; // milliseconds, after which a request is given up
const RETRIED = [408, 502, 503, 504]; // these statuses count as no answer

export const rater = () => saved("rater", localStorage.getItem("rater"));

// Puts a message into the status line. `kind` holds its CSS classes.
export function say(message, kind = "") {
  $("#status").replaceChildren(...present([message]));
  $("#status").className = kind;
}

// The service gave no answer, so nobody knows what it has done.
export class Silence extends Error {}

const slowRequests = new Set();
let isSilent = false;

export const isUnreachable = () => isSilent;

// Says whether the service is slow or does not answer.
function showConnection() {
  let message = "";
  if (isSilent) message = "The service does not answer, so this page may be out of date. It keeps trying.";
  else if (slowRequests.size) message = "Waiting for the service…";
  $("#connection").textContent = message;
}

// Returns the options for `fetch`. A body that is no form is sent as JSON.
function optionsFor(body, patience) {
  const headers = { Authorization: `Bearer ${saved("token", "")}` };
  const method = body === undefined ? "GET" : "POST";
  const signal = AbortSignal.timeout(patience);
  if (body === undefined || body instanceof FormData) return { method, headers, body, signal };
  headers["Content-Type"] = "application/json";
  return { method, headers, body: JSON.stringify(body), signal };
}

// Returns the reply's status and body, or null if none came in time.
async function exchange(route, options) {
  try {
    const reply = await fetch(route, options);
    return RETRIED.includes(reply.status) ? null : { status: reply.status, body: await reply.blob() };
  } catch {
    return null;
  }
}

// Posts `body` to a route, or gets the route if there is none, and returns the reply's content. It throws `Silence` if
// no answer comes. Nobody waits for a quiet request, so the page does not say that it is slow.
export async function request(route, body, { patience = PATIENCE, isQuiet = false } = {}) {
  const timer = setTimeout(() => {
    if (!isQuiet) slowRequests.add(timer);
    showConnection();
  }, SLOW);
  const reply = await exchange(route, optionsFor(body, patience));
  clearTimeout(timer);
  slowRequests.delete(timer);
  isSilent = reply === null;
  showConnection();
  if (isSilent) throw new Silence("The service did not answer.");
  const content = reply.body.type === "application/json" ? JSON.parse(await reply.body.text()) : reply.body;
  if (reply.status === 200) return content;
  if (reply.status === 401) location.hash = "start";
  const message = reply.status === 401 ? "Enter the service's token." : content.detail;
  const error = new Error(message ?? `The service answered with the status ${reply.status}.`);
  error.status = reply.status;
  throw error;
}

let busy = 0;

// Runs `work`, and marks the page as busy meanwhile.
export async function whileBusy(work) {
  busy += 1;
  document.body.ariaBusy = "true";
  try {
    return await work();
  } finally {
    busy -= 1;
    if (!busy) document.body.ariaBusy = null;
  }
}

let isActing = false;

// Runs one action of the rater's at a time, and shows its error. What is pressed meanwhile is dropped, so that no vote
// lands on a meme that nobody saw.
export async function act(work) {
  if (isActing) return;
  isActing = true;
  try {
    await whileBusy(work);
  } catch (error) {
    if (error instanceof Silence) {
      say("The service did not answer, so this may or may not have been done.", "failed passing");
    } else {
      say(error.message, "failed");
    }
  } finally {
    isActing = false;
  }
}
