// Elements and figures. Every string goes into the page as a text node, never as markup.

export const byId = (id) => document.getElementById(id);

/** el("div.row", child, ...). Children that are null, false or "" are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child === 0 || child));
  return element;
}

/** What is shown is kept in the address, so that any view can be passed on. */
export const place = () => new URLSearchParams(location.hash.slice(1));

export function addressWith(changes) {
  const next = place();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) next.delete(key);
    else next.set(key, value);
  }
  return `#${next}`;
}

export const go = (changes) => (location.hash = addressWith(changes));

/** The changes that lead to another page. The time and its zone stay. */
export const toPage = (view, name = null) => ({ view, name, q: null, sort: null, page: null, pod: null, node: null });

/** Runs `redraw`, and gives the focus to the new element that stands for the one that had it. */
export function keepingFocus(redraw) {
  const had = document.activeElement;
  const within = had?.parentElement?.closest("[id]");
  const keyOf = (element) => element.id || element.dataset.key;
  const alike = () => [...within.querySelectorAll(had.tagName)].filter((element) => keyOf(element) === keyOf(had));
  const index = within ? alike().indexOf(had) : -1;
  redraw();
  if (index >= 0 && !had.isConnected) (alike()[index] ?? alike()[0])?.focus({ preventScroll: true });
}

export function link(selector, changes, ...children) {
  const anchor = el(selector, ...children);
  anchor.href = addressWith(changes);
  anchor.dataset.key = JSON.stringify(changes);
  return anchor;
}

export const podLink = (name, uid) => link("a.name", { pod: uid ?? name, node: null }, name);
export const nodeLink = (name) => link("a.name", { node: name, pod: null }, name);
export const jobLink = (name) => link("a.name", toPage("job", name), name);
export const queueLink = (name) => name && link("a.name", toPage("queue", name), name);

const TONES = {
  good: ["Bound", "Running", "Succeeded", "ScaleUp"],
  warn: ["Pending", "NoNode", "NeverFits", "Quota", "Gang", "RoomHeld", "Waiting", "Reserving", "Preemption", "Advice", "HasReservation", "BehindReservation"],
  bad: ["Evicted", "Failed", "Invalid", "NodePressure", "ProvisionTimeout"],
};

export function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "plain";
  return el(`span.badge.${tone}`, word.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`));
}

/** Shares run from 0 to 1. `mark` draws a tick, as for a guarantee. */
export function bar(share, mark = null) {
  const percent = (value) => `${Math.min(100, 100 * value)}%`;
  const fill = el(share > 1 ? "i.over" : "i");
  fill.style.width = percent(share);
  const tick = mark === null ? null : el("b");
  if (tick) tick.style.left = percent(mark);
  return el("span.bar", fill, tick);
}

export const gauge = (label, figures, drawing) => el("div.gauge", el("span", label), el("span", figures), drawing);

export function table(header, rows) {
  const line = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("table", header && el("thead", line("th", header)), el("tbody", rows.map((row) => line("td", row))));
}

export const count = (number, digits = 1) => number.toLocaleString("en", { maximumFractionDigits: digits });

export function amount(resource, value) {
  if (resource === "cpu") return value && value < 1000 ? `${value}m` : count(value / 1000, 2);
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource) || !value) return count(value);
  const power = Math.min(5, Math.floor(Math.log2(value) / 10));
  return count(value / 1024 ** power) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

export const amounts = (requests) =>
  Object.entries(requests).map(([resource, value]) => `${amount(resource, value)} ${resource}`).join(", ");
