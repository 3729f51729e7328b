// Node fullness: a tile for each of a few nodes, and one canvas for many.

import { addressWith, bar, byId, el, link } from "./parts.js";

const MOST_TILES = 24;
const MAP_HEIGHT = 260;
const FULLEST = "fullest resource";

export function showNodes(nodes) {
  const choice = byId("resource");
  const options = [FULLEST, ...nodes.resources.map((column) => column.resource)];
  if (options.join() !== [...choice.options].map((option) => option.value).join()) {
    choice.replaceChildren(...options.map((name) => new Option(name, name, false, name === choice.value)));
  }
  const few = nodes.names.length <= MOST_TILES;
  choice.hidden = few;
  byId("nodes").replaceChildren(...(few ? [tiles(nodes)] : [map(nodes, choice.value), legend()]));
}

function tiles({ names, troubles, resources }) {
  if (!names.length) return el("p.quiet", "There are no nodes.");
  const tile = (name, index) =>
    link(
      "a.tile",
      { node: name, pod: null },
      el("div.heading", el("strong", name), troubleOf(troubles, name) && el("span.badge.warn", troubles[name])),
      resources
        .filter(({ resource, percent }) => percent[index] !== null && resource !== "pods")
        .map(({ resource, percent }) =>
          el("div.gauge", el("span", resource), bar(percent[index] / 100), el("span", `${percent[index]}%`)),
        ),
    );
  return el("div.tiles", names.map(tile));
}

const troubleOf = (troubles, name) => (Object.hasOwn(troubles, name) ? troubles[name] : "");

function map({ names, troubles, resources }, chosen) {
  const shown = resources.filter(({ resource }) => chosen === FULLEST || resource === chosen);
  const width = Math.max(byId("nodes").clientWidth, 100);
  const size = Math.max(4, Math.min(20, Math.floor(Math.sqrt((width * MAP_HEIGHT) / names.length))));
  const columns = Math.floor(width / size);
  const canvas = el("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `Fullness of ${names.length} nodes`);
  canvas.style.width = `${columns * size}px`;
  canvas.width = columns * size * devicePixelRatio;
  canvas.height = Math.ceil(names.length / columns) * size * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(document.body);
  const shades = ["none", 0, 1, 2, 3, 4].map((name) => style.getPropertyValue(`--shade-${name}`));
  const dot = style.getPropertyValue("--dot");
  const side = size - (size > 12 ? 2 : 1);
  names.forEach((name, index) => {
    const percent = Math.max(...shown.map((column) => column.percent[index] ?? -1));
    const [x, y] = [(index % columns) * size, Math.floor(index / columns) * size];
    pen.fillStyle = shades[percent < 0 ? 0 : 1 + Math.min(4, Math.floor(percent / 20))];
    pen.fillRect(x, y, side, side);
    if (troubleOf(troubles, name)) {
      pen.fillStyle = dot;
      pen.fillRect(x + side / 4, y + side / 4, side / 2, side / 2);
    }
  });
  const indexAt = (event) => Math.floor(event.offsetY / size) * columns + Math.floor(event.offsetX / size);
  canvas.onpointermove = (event) => {
    const index = indexAt(event);
    const figures = resources
      .filter(({ percent }) => Number.isFinite(percent[index]))
      .map(({ resource, percent }) => `${resource} ${percent[index]}%`);
    byId("hover").textContent = [names[index], troubleOf(troubles, names[index]), ...figures].filter(Boolean).join(" · ");
  };
  canvas.onpointerleave = () => byId("hover").replaceChildren();
  canvas.onclick = (event) => {
    const name = names[indexAt(event)];
    if (name !== undefined) location.hash = addressWith({ node: name, pod: null });
  };
  return canvas;
}

function legend() {
  const shades = [0, 1, 2, 3, 4].map((shade) => el(`i.shade-${shade}`));
  return el("div.legend.quiet", "empty", shades, "full", el("i.dot"), "tainted, cordoned, under pressure or not ready");
}
