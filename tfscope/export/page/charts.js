// Pointing at a chart and zooming it. Places are shares of the whole chart, from its left and from its foot.

// The width and height of a chart's own coordinates, as in plots.py.
const CHART_WIDTH = 1000;
const CHART_HEIGHT = 100;
// A pointer that moves fewer pixels than this has tapped, and not dragged.
const LEAST_DRAG = 8;
// Enter shows this share of what was shown before.
const KEY_ZOOM = 0.4;
// A tick's label needs about this many pixels.
const TICK_WIDTH = 80;

// Return about `count` round values between two bounds.
function roundValues(low, high, count, isWhole) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  let step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  if (isWhole) step = Math.max(step, 1);
  const values = [];
  for (let index = Math.ceil(low / step); index * step <= high; index++) values.push(index * step);
  return values;
}

class Chart {
  constructor(figure) {
    const data = JSON.parse(figure.querySelector("script").textContent);
    this.axis = data.axis;
    this.lines = data.lines.map((points, line) => points.map(([x, y, label]) => ({ x, y, label, line })));
    this.figure = figure;
    this.area = figure.querySelector(".area");
    this.marker = figure.querySelector(".marker");
    this.selection = figure.querySelector(".selection");
    this.reset = figure.querySelector(".reset");
    this.from = 0;
    this.span = 1;
    this.point = null;
    this.pressedAt = null;

    this.area.tabIndex = 0;
    this.area.addEventListener("pointerdown", (event) => this.press(event));
    this.area.addEventListener("pointermove", (event) => this.move(event));
    this.area.addEventListener("pointerup", (event) => this.release(event));
    this.area.addEventListener("pointercancel", () => this.endDrag());
    this.area.addEventListener("pointerleave", (event) => {
      // A finger leaves as soon as it is lifted, and its reader has yet to read the tip.
      if (event.pointerType === "mouse") this.choose(null);
    });
    this.area.addEventListener("blur", () => this.choose(null));
    this.area.addEventListener("keydown", (event) => this.pressKey(event));
    this.area.addEventListener("dblclick", () => this.zoom(0, 1));
    this.reset.addEventListener("click", () => this.zoom(0, 1));
  }

  // Return how far across the area a pointer is, from 0 to 1.
  shareAt(event) {
    const box = this.area.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  }

  shown(points, from = this.from, span = this.span) {
    return points.filter((point) => point.x >= from && point.x <= from + span);
  }

  screenPlace(point, box = this.area.getBoundingClientRect()) {
    return { x: box.left + ((point.x - this.from) / this.span) * box.width, y: box.bottom - point.y * box.height };
  }

  nearest(event) {
    const box = this.area.getBoundingClientRect();
    // A bar is chosen from anywhere above or below its top.
    const heightCounts = Number(!this.area.querySelector("rect"));
    let best = null;
    let least = Infinity;
    for (const point of this.shown(this.lines.flat())) {
      const place = this.screenPlace(point, box);
      const distance = Math.hypot(place.x - event.clientX, heightCounts * (place.y - event.clientY));
      if (distance <= least) {
        best = point;
        least = distance;
      }
    }
    return best;
  }

  choose(point) {
    this.point = point;
    this.marker.hidden = !point;
    this.area.querySelectorAll(".line").forEach((path, line) => path.classList.toggle("chosen", line === point?.line));
    if (!point) {
      hideTip();
      return;
    }
    this.marker.style.left = `${(100 * (point.x - this.from)) / this.span}%`;
    this.marker.style.bottom = `${100 * point.y}%`;
    const place = this.screenPlace(point);
    showTip(point.label, place.x, place.y);
  }

  press(event) {
    if (event.button !== 0) return;
    this.pressedAt = this.shareAt(event);
    this.area.setPointerCapture(event.pointerId);
    this.choose(this.nearest(event));
  }

  // Return the part of the area that a drag has selected, or null if there is no drag.
  dragged(event) {
    if (this.pressedAt === null) return null;
    const width = Math.abs(this.shareAt(event) - this.pressedAt);
    if (width * this.area.clientWidth < LEAST_DRAG) return null;
    return { left: Math.min(this.shareAt(event), this.pressedAt), width };
  }

  move(event) {
    const part = this.dragged(event);
    this.selection.hidden = !part;
    if (part) {
      this.selection.style.left = `${100 * part.left}%`;
      this.selection.style.width = `${100 * part.width}%`;
    }
    this.choose(this.nearest(event));
  }

  release(event) {
    const part = this.dragged(event);
    this.endDrag();
    if (part) this.zoom(this.from + part.left * this.span, part.width * this.span);
    // A tap moves the focus only now, and the chart that loses it hides the tip.
    this.area.focus({ preventScroll: true });
    this.choose(this.nearest(event));
  }

  endDrag() {
    this.pressedAt = null;
    this.selection.hidden = true;
  }

  pressKey(event) {
    const line = this.point?.line ?? this.lines.length - 1;
    const points = this.shown(this.lines[line]);
    const index = points.indexOf(this.point);
    const actions = {
      ArrowRight: () => this.choose(points[Math.min(index + 1, points.length - 1)]),
      ArrowLeft: () => this.choose(points[Math.max(index - 1, 0)]),
      Home: () => this.choose(points[0]),
      End: () => this.choose(points.at(-1)),
      ArrowUp: () => this.chooseLine(line - 1),
      ArrowDown: () => this.chooseLine(line + 1),
      Enter: () => this.zoomInOnPoint(),
      Escape: () => this.zoom(0, 1),
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key]();
  }

  chooseLine(line) {
    const x = this.point?.x ?? this.from;
    const points = this.shown(this.lines.at(line % this.lines.length));
    points.sort((one, other) => Math.abs(one.x - x) - Math.abs(other.x - x));
    this.choose(points[0] ?? this.point);
  }

  zoomInOnPoint() {
    const point = this.point;
    if (!point) return;
    const span = this.span * KEY_ZOOM;
    this.zoom(Math.min(Math.max(point.x - span / 2, 0), 1 - span), span);
    this.choose(point);
  }

  zoom(from, span) {
    if (span < 1 && this.shown(this.lines.flat(), from, span).length < 2) return;
    this.from = from;
    this.span = span;
    setView(this.figure, from, span);
    const viewBox = [from * CHART_WIDTH, 0, span * CHART_WIDTH, CHART_HEIGHT];
    this.area.querySelector("svg").setAttribute("viewBox", viewBox.join(" "));
    for (const mark of this.area.querySelectorAll(".mark")) {
      const at = Number(mark.style.getPropertyValue("--at"));
      mark.hidden = at < from || at > from + span;
    }
    this.reset.hidden = span === 1;
    this.labelAxis();
    this.choose(null);
  }

  labelAxis() {
    const length = this.axis.high - this.axis.low;
    const low = this.axis.low + this.from * length;
    const high = low + this.span * length;
    const labels = roundValues(low, high, this.area.clientWidth / TICK_WIDTH, this.axis.isWhole).map((value) => {
      const label = document.createElement("span");
      label.textContent = value.toLocaleString("en", { maximumSignificantDigits: 10 }) + this.axis.unit;
      label.style.left = `${(100 * (value - low)) / (high - low)}%`;
      return label;
    });
    this.figure.querySelector(".x-labels").replaceChildren(...labels);
  }
}

for (const figure of document.querySelectorAll(".plot")) new Chart(figure);
