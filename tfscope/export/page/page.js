"use strict";
// Names come from the job, so they only ever go in through textContent.
const data = JSON.parse(document.getElementById("data").textContent);
const plots = document.getElementById("plots");
const tip = document.getElementById("tip");
const WIDTH = 960, HEIGHT = 190, LEFT = 64, BOTTOM = 22, ROW = 20;

function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function explain(element, describe) {
  element.addEventListener("mousemove", (event) => {
    tip.textContent = describe(event);
    tip.hidden = false;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });
  element.addEventListener("mouseleave", () => (tip.hidden = true));
}

const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en");
const time = (seconds) => (seconds < 1 ? `${figure(seconds * 1000)} ms` : `${figure(seconds)} s`);
const heading = (title, hint) => add(add(plots, "h2", {}, title), "small", {}, hint);

function axis(svg, top, unit) {
  for (const share of [0, 0.5, 1]) {
    const y = 8 + (1 - share) * (HEIGHT - BOTTOM - 8);
    add(svg, "line", { x1: LEFT, x2: WIDTH, y1: y, y2: y, stroke: "#8884" });
    add(svg, "text", { x: LEFT - 6, y: y + 4, "text-anchor": "end" }, `${figure(top * share)} ${unit}`);
  }
  return (value) => 8 + (1 - value / top) * (HEIGHT - BOTTOM - 8);
}

function ledger() {
  const bar = add(document.getElementById("ledger"), "div", { class: "bar" });
  const total = Object.values(data.ledger).reduce((sum, seconds) => sum + seconds, 0);
  for (const [category, seconds] of Object.entries(data.ledger).sort((a, b) => b[1] - a[1])) {
    if (!seconds) continue;
    const style = `width:${(100 * seconds) / total}%;background:${data.colours[category]}`;
    explain(add(bar, "div", { style }, category), () => `${category}: ${time(seconds)}`);
  }
}

function line(series) {
  heading(series.title, "drag to zoom, double-click to reset; dashes mark epochs");
  const svg = add(plots, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, class: "line" });
  const whole = [series.x[0], series.x.at(-1)];
  let range = whole, pressed = null;
  const at = (event) => {
    const box = svg.getBoundingClientRect();
    return range[0] + ((((event.clientX - box.left) / box.width) * WIDTH - LEFT) / (WIDTH - LEFT)) * (range[1] - range[0]);
  };
  const within = (span) => series.x.map((_, i) => i).filter((i) => series.x[i] >= span[0] && series.x[i] <= span[1]);
  function draw() {
    svg.replaceChildren();
    const shown = within(range);
    const x = (value) => LEFT + ((value - range[0]) / (range[1] - range[0] || 1)) * (WIDTH - LEFT);
    const y = axis(svg, Math.max(...shown.map((i) => series.y[i])) || 1, series.unit);
    const marks = series.marks.filter((mark) => mark > range[0] && mark < range[1]);
    for (const mark of marks.length <= 100 ? marks : [])
      add(svg, "line", { x1: x(mark), x2: x(mark), y1: 8, y2: HEIGHT - BOTTOM, stroke: "#888", "stroke-dasharray": "3 4" });
    const points = shown.map((i) => `${x(series.x[i])},${y(series.y[i])}`).join(" ");
    add(svg, "polyline", { points, fill: "none", stroke: "#0072B2", "stroke-width": 1.4 });
    add(svg, "text", { x: LEFT, y: HEIGHT - 4 }, `${range[0].toFixed(2)} s`);
    add(svg, "text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, `${range[1].toFixed(2)} s`);
  }
  explain(svg, (event) => {
    const moment = at(event), i = Math.max(series.x.findLastIndex((value) => value <= moment), 0);
    return `${figure(series.y[i])} ${series.unit} at ${series.x[i].toFixed(2)} s`;
  });
  svg.addEventListener("mousedown", (event) => (pressed = at(event)));
  svg.addEventListener("mouseup", (event) => {
    const span = [pressed, at(event)].sort((a, b) => a - b);
    if (pressed !== null && within(span).length > 1) (range = span), draw();
    pressed = null;
  });
  svg.addEventListener("dblclick", () => ((range = whole), draw()));
  draw();
}

function epochs() {
  heading("Epochs", "the ledger of each");
  const svg = add(plots, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, class: "epochs" });
  const y = axis(svg, Math.max(...data.epochs.map((epoch) => epoch.wall_s)) || 1, "s");
  const width = Math.min((WIDTH - LEFT) / data.epochs.length, 90);
  data.epochs.forEach((epoch, i) => {
    let below = 0;
    for (const [category, seconds] of Object.entries(epoch.ledger).filter((entry) => entry[1] > 0)) {
      const box = { x: LEFT + i * width, width: 0.85 * width, y: y(below + seconds), height: y(below) - y(below + seconds) };
      explain(add(svg, "rect", { ...box, fill: data.colours[category] }), () => `epoch ${epoch.index}, ${category}: ${time(seconds)}`);
      below += seconds;
    }
    if (i % Math.ceil(30 / width) === 0)
      add(svg, "text", { x: LEFT + (i + 0.42) * width, y: HEIGHT - 4, "text-anchor": "middle" }, epoch.index);
  });
}

function flame() {
  heading("Where the time went", "click to zoom in, or on a row above to zoom out; library frames are paler");
  const box = add(plots, "div", { class: "flame" });
  function draw(path) {
    box.replaceChildren();
    let rows = 0;
    const place = (chain, left, width) => {
      const node = chain.at(-1), depth = chain.length - 1;
      const style = `left:${left}%;width:${width}%;top:${depth * ROW}px;background:${data.colours[node.category]}`;
      const frame = add(box, "div", { class: node.library ? "frame library" : "frame", style }, node.name);
      const share = figure((100 * node.seconds) / data.flame.seconds);
      explain(frame, () => `${node.name}: ${time(node.seconds)} (${share}%), mostly ${node.category}`);
      frame.addEventListener("click", () => ((tip.hidden = true), draw(chain)));
      rows = Math.max(rows, depth + 1);
      if (chain.length < path.length) return place(path.slice(0, chain.length + 1), left, width);
      for (const child of node.children) {
        const part = (width * child.seconds) / node.seconds;
        if (part >= 0.5) place([...chain, child], left, part);
        left += part;
      }
    };
    place(path.slice(0, 1), 0, 100);
    box.style.height = `${rows * ROW}px`;
  }
  draw([data.flame]);
}

ledger();
data.series.forEach(line);
if (data.epochs.length > 1) epochs();
if (data.flame.seconds > 0) flame();
