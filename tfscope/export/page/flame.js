// Zooming, searching and walking through the flame graph. Places are shares of the whole graph's width.

// One of the two graphs: with library frames folded, or unfolded.
class Graph {
  constructor(element, figure) {
    this.element = element;
    this.figure = figure;
    // The page lists a parent before its children, so each frame's parent is the last one seen in the row above.
    const lastInRow = [];
    this.frames = [...element.children].map((box) => {
      const number = (name) => Number(box.style.getPropertyValue(name));
      const depth = number("--depth");
      const parent = lastInRow[depth - 1];
      lastInRow[depth] = { box, depth, parent, left: number("--left"), width: number("--width"), label: box.title };
      return lastInRow[depth];
    });
    this.frames.forEach((frame) => this.listenTo(frame));
    this.frames[0].box.tabIndex = 0;
  }

  listenTo(frame) {
    const { box } = frame;
    box.removeAttribute("title");
    box.setAttribute("role", "button");
    box.setAttribute("aria-label", frame.label);
    box.tabIndex = -1;
    box.addEventListener("mousemove", (event) => showTip(frame.label, event.clientX, box.getBoundingClientRect().top));
    box.addEventListener("mouseleave", hideTip);
    box.addEventListener("blur", hideTip);
    box.addEventListener("click", () => {
      this.zoom(frame);
      this.choose(frame);
    });
    box.addEventListener("keydown", (event) => this.pressKey(event, frame));
  }

  // Only the chosen frame is a stop for the Tab key.
  choose(frame) {
    if (!frame) return;
    for (const other of this.frames) other.box.tabIndex = -1;
    frame.box.tabIndex = 0;
    frame.box.focus();
    const place = frame.box.getBoundingClientRect();
    showTip(frame.label, place.left + place.width / 2, place.top);
  }

  pressKey(event, frame) {
    const shown = this.frames.filter((other) => !other.box.hidden);
    const row = shown.filter((other) => other.depth === frame.depth);
    const targets = {
      ArrowLeft: row[row.indexOf(frame) - 1],
      ArrowRight: row[row.indexOf(frame) + 1],
      ArrowUp: frame.parent,
      ArrowDown: shown.find((other) => other.parent === frame),
      Enter: frame,
      Escape: frame,
    };
    if (!Object.hasOwn(targets, event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") this.zoom(frame);
    if (event.key === "Escape") this.zoom(this.frames[0]);
    this.choose(targets[event.key]);
  }

  zoom(target) {
    const shown = new Set([target]);
    for (const frame of this.frames) {
      if (shown.has(frame.parent)) shown.add(frame);
    }
    for (let above = target.parent; above; above = above.parent) shown.add(above);
    for (const frame of this.frames) frame.box.hidden = !shown.has(frame);
    setView(this.figure, target.left, target.width);
    this.figure.querySelector(".reset").hidden = !target.parent;
  }

  // Mark the frames whose names hold the text, and return their share of the whole. A nested match counts once.
  search(text) {
    const counted = new Set();
    let share = 0;
    this.element.classList.toggle("searching", text !== "");
    for (const frame of this.frames) {
      const isFound = text !== "" && frame.box.textContent.toLowerCase().includes(text.toLowerCase());
      frame.box.classList.toggle("found", isFound);
      if (counted.has(frame.parent)) {
        counted.add(frame);
      } else if (isFound) {
        counted.add(frame);
        share += frame.width;
      }
    }
    return share;
  }
}

function setUpFlame(figure) {
  const [folded, unfolded] = [...figure.querySelectorAll(".flame")].map((element) => new Graph(element, figure));
  const input = figure.querySelector("input[type=search]");
  const checkbox = figure.querySelector("#unfold");
  const current = () => (checkbox?.checked ? unfolded : folded);

  function search() {
    const text = input.value.trim();
    const share = current().search(text);
    let answer = "";
    if (share > 0) {
      answer = `Matches take ${(100 * share).toFixed(1)}% of the time.`;
    } else if (text && unfolded?.search(text) > 0) {
      answer = "Only folded library frames match.";
    } else if (text) {
      answer = "No frame matches.";
    }
    figure.querySelector("output").textContent = answer;
  }

  function showAll() {
    current().zoom(current().frames[0]);
    search();
  }

  input.hidden = false;
  input.addEventListener("input", search);
  checkbox?.addEventListener("change", showAll);
  figure.querySelector(".reset").addEventListener("click", showAll);
}

document.querySelectorAll("#flame").forEach(setUpFlame);
