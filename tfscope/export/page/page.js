"use strict";
// The page is complete without its scripts, which add pointing, zooming and searching.
// Names come from the job, so they only ever go in through textContent.

const tip = document.getElementById("tip");
// The tip keeps this many pixels from its point, and from the edge of the window.
const TIP_MARGIN = 12;

// The tip stands above its point, where a finger does not cover it.
function showTip(text, x, y) {
  tip.textContent = text;
  tip.hidden = false;
  const rightmost = document.documentElement.clientWidth - tip.offsetWidth - TIP_MARGIN;
  tip.style.left = `${Math.max(Math.min(x - tip.offsetWidth / 2, rightmost), 0)}px`;
  tip.style.top = `${Math.max(y - tip.offsetHeight - TIP_MARGIN, 0)}px`;
}

function hideTip() {
  tip.hidden = true;
}

// Show the part of a figure that starts at `from` and is `span` wide. Both are shares of the whole.
function setView(figure, from, span) {
  figure.style.setProperty("--from", from);
  figure.style.setProperty("--span", span);
}

addEventListener("wheel", hideTip, { passive: true });
addEventListener("pointercancel", hideTip);
addEventListener("pointerdown", (event) => {
  if (!event.target.closest(".area, .flame")) hideTip();
});
document.getElementById("how-to").hidden = !document.querySelector("figure");
