// Asks the console, and keeps the header true to how it and the scheduler are doing.

import { byId, place } from "./parts.js";
import { clock, hasDates, inUtc, log, shownAt } from "./time.js";

const PATIENCE_MS = 6000;
const TIMEOUT_MS = 120_000;
const STATES = { live: "Live", stopped: "Stopped", behind: "Behind", unknown: "Unknown" };

let answeredAt = performance.now();

export async function ask(path, parameters = {}) {
  const given = Object.entries({ at: place().get("at"), ...parameters }).filter(([, value]) => (value ?? null) !== null);
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${path}?${new URLSearchParams(given)}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  byId("login").hidden = response.status !== 401;
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

/** The button is green only while the page, the console and the scheduler all keep up. */
function say(state, trouble) {
  const button = byId("live");
  button.setAttribute("aria-pressed", !place().has("at"));
  button.dataset.state = state;
  button.textContent = place().has("at") ? "Latest" : (STATES[state] ?? state);
  byId("trouble").hidden = !trouble;
  if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
}

/** Whether the console answered. */
export async function refreshStatus() {
  let status;
  try {
    status = await ask("status", { at: null });
  } catch (error) {
    answeredAt = performance.now();
    if (error.status === 401) say("Locked", sessionStorage.getItem("token") ? "That token was not accepted." : "");
    else say("No answer", error.status ? `No answer: ${error.message}.` : "The console cannot be reached. Trying again.");
    return false;
  }
  answeredAt = performance.now();
  Object.assign(log, { startMs: status.startMs, end: status.end });
  const trouble = status.trouble || status.scheduler.trouble;
  const notes = [
    trouble && `This may be out of date: ${trouble}.`,
    status.readBack !== null && `Reading back through the log (${Math.floor(100 * status.readBack)}%). Pages that show the past wait for that.`,
  ];
  say(status.trouble ? "Stale" : status.scheduler.state, notes.filter(Boolean).join(" "));
  Object.assign(byId("zone"), { hidden: !hasDates() || Intl.DateTimeFormat().resolvedOptions().timeZone === "UTC", textContent: inUtc() ? "Show local" : "Show UTC" });
  if (!byId("time").matches(":active")) {
    Object.assign(byId("time"), { max: log.end, value: shownAt() });
    byId("clock").value = clock(shownAt(), true);
  }
  return true;
}

document.addEventListener("visibilitychange", () => {
  answeredAt = performance.now();
  if (!document.hidden) refreshStatus();
});

setInterval(() => {
  if (!document.hidden && performance.now() - answeredAt > PATIENCE_MS) say("No answer", "The console has stopped answering. This may be out of date.");
}, 1000);
