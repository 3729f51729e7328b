// Keeps the page in step with its address and with the log.

import { nodeDetail, podDetail } from "./detail.js";
import { showOverview } from "./overview.js";
import { addressWith, byId, clock, el, place } from "./parts.js";

const POLL_MS = 2000;
const TYPING_MS = 200;
const [main, aside, slider] = [document.querySelector("main"), document.querySelector("aside"), byId("time")];

let view = null;
let dragging = false;
let typing;
// What is on show, so that an unchanged answer disturbs no selection or focus.
const shown = { overview: "", detail: "" };

async function ask(path, parameters = {}) {
  const query = new URLSearchParams(parameters);
  if (place().has("at")) query.set("at", place().get("at"));
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}?${query}`, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  byId("login").hidden = response.status !== 401;
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

function say(trouble) {
  byId("trouble").hidden = !trouble;
  byId("trouble").textContent = trouble;
}

function isNew(part, ...content) {
  const text = JSON.stringify(content);
  const changed = shown[part] !== text;
  shown[part] = text;
  return changed;
}

async function refreshOverview() {
  const address = location.hash;
  try {
    const answer = await ask("overview");
    if (address !== location.hash) return;
    view = answer;
  } catch (error) {
    const wrongToken = sessionStorage.getItem("token") ? "That token was not accepted." : "";
    if (error.status === 401) say(wrongToken);
    else say(error.status ? `No answer: ${error.message}.` : "The console cannot be reached. Trying again.");
    return;
  }
  say(view.trouble && `This may be out of date: ${view.trouble}.`);
  main.hidden = false;
  byId("live").setAttribute("aria-pressed", !place().has("at"));
  if (!dragging) {
    slider.max = view.end;
    slider.value = view.at;
    byId("clock").value = clock(view.startMs, view.at);
  }
  if (isNew("overview", address, view)) showOverview(view);
}

async function refreshDetail() {
  const [address, pod, node] = [location.hash, place().get("pod"), place().get("node")];
  const show = (element) => address === location.hash && byId("detail").replaceChildren(element);
  try {
    if (node) {
      const answer = await ask("node", { name: node });
      if (isNew("detail", address, answer)) show(nodeDetail(answer));
    } else if (pod && shown.detail !== address) {
      // What needs the log read again follows the quick answer, and only when that has changed.
      const quick = await ask("pod", { name: pod, quick: 1 });
      if (!isNew("detail", address, { ...quick, at: 0, choice: null })) return;
      show(podDetail(quick));
      if (quick.status !== "Pending") show(podDetail(await ask("pod", { name: pod })));
    }
  } catch (error) {
    // Looking for an unknown pod may read the whole log, so that is not repeated.
    shown.detail = error.status === 404 ? address : "";
    show(el("div", el("h2", pod ?? node), el("p.summary", error.message)));
  }
}

const refresh = () => Promise.all([refreshOverview(), refreshDetail()]);

async function navigate() {
  aside.hidden = !place().get("pod") && !place().get("node");
  shown.detail = "";
  document.body.classList.add("busy");
  await refresh();
  document.body.classList.remove("busy");
}

async function poll() {
  if (!document.hidden) await (place().has("at") ? refreshOverview() : refresh());
  setTimeout(poll, POLL_MS);
}

const go = (changes) => (location.hash = addressWith(changes));
const closeDetail = () => go({ pod: null, node: null });

slider.oninput = () => {
  dragging = true;
  if (view) byId("clock").value = clock(view.startMs, slider.valueAsNumber);
};
slider.onchange = () => {
  dragging = false;
  go({ at: slider.valueAsNumber >= Number(slider.max) ? null : Number(slider.valueAsNumber.toFixed(3)) });
};
byId("live").onclick = () => go({ at: null });
byId("close").onclick = closeDetail;
byId("resource").onchange = window.onresize = () => view && showOverview(view);
byId("search").onsubmit = (event) => {
  event.preventDefault();
  go({ pod: byId("query").value.trim() || null, node: null });
};
byId("query").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(async () => {
    const { pods } = await ask("pods", { name: target.value.trim() || "/" }).catch(() => ({ pods: [] }));
    byId("matches").replaceChildren(...[...new Set(pods.map(({ pod }) => pod))].map((pod) => new Option(pod)));
  }, TYPING_MS);
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  // A header takes bytes, so the token is kept as its UTF-8.
  sessionStorage.setItem("token", String.fromCharCode(...new TextEncoder().encode(byId("token").value.trim())));
  navigate();
};
window.addEventListener("keydown", (event) => event.key === "Escape" && closeDetail());
window.onhashchange = navigate;
navigate().then(() => setTimeout(poll, POLL_MS));
