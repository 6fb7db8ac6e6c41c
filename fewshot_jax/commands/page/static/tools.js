/** Turns the pointer's clicks and drags into edits. */

import { chosenClass } from "./classes.js";
import { $, notify, withdraw, words, write } from "./dom.js";
import { idAt, runsOf } from "./mask.js";
import { changed, post } from "./server.js";
import { draw, pan, place, scene, zoom } from "./view.js";

/**
 * @typedef {import("./mask.js").Point} Point
 * @typedef {import("./sheet.js").Sheet} Sheet
 * @typedef {import("./sheet.js").Prompt} Prompt
 * @typedef {{move?: (event: PointerEvent) => void, end?: (event: PointerEvent) => void}} Gesture
 */

/** @type {Record<string, string>} */
const HINTS = {
  add: "Click an object. Shift-click adds a part, and a right click removes one.",
  remove: "Click a part of the last object, or another object, to remove it.",
  box: "Drag a box around an object.",
  brush: "Drag to paint. The right button erases.",
  eraser: "Drag to erase.",
  pan: "Drag to move the picture, and turn the wheel to zoom.",
};
const canvas = $("canvas");
const size = $("size", HTMLInputElement);
let tool = "add";
let spaceHeld = false;
/** @type {Gesture | null} */
let gesture = null;

/** Edits are made in the order in which they were asked for, though a click takes a while. */
export const queue = { waiting: 0, last: Promise.resolve() };

/** @param {() => unknown} job */
export function inTurn(job) {
  queue.waiting += 1;
  queue.last = queue.last.then(async () => {
    try {
      withdraw("action");
      await job();
    } catch (error) {
      notify("action", words(error));
    }
    queue.waiting -= 1;
    changed();
  });
  return queue.last;
}

export function dragging() {
  return gesture !== null;
}

export function usesClicks() {
  return ["add", "remove", "box"].includes(tool);
}

/** @param {string} name */
export function choose(name) {
  tool = name;
  for (const button of $("tools").querySelectorAll("button")) {
    button.ariaPressed = String(button.dataset.tool === name);
  }
  write($("hint"), HINTS[name]);
  holdSpace(spaceHeld);
  changed();
}

/** @param {boolean} held */
export function holdSpace(held) {
  spaceHeld = held;
  canvas.dataset.tool = held ? "pan" : tool;
  scene.brush = null;
  draw();
}

/** @param {number} factor */
export function resizeBrush(factor) {
  size.valueAsNumber = size.valueAsNumber * factor + Math.sign(factor - 1);
  if (scene.brush) scene.brush.radius = size.valueAsNumber / 2;
  draw();
}

/** @param {Sheet} sheet @param {Prompt} prompt */
async function outlineOf(sheet, prompt) {
  scene.pending = prompt;
  changed();
  try {
    return await runsOf(await post("outline", { name: sheet.name }, prompt));
  } finally {
    scene.pending = null;
  }
}

/** Lays a prompt's object over the mask `under`. @param {Sheet} sheet @param {Prompt} prompt @param {number} id */
async function mark(sheet, prompt, id, under = sheet.step.runs) {
  const outline = await outlineOf(sheet, prompt);
  if (outline.length === 2 && !outline[0])
    throw new Error("No object was found there. Try a box, or the brush.");
  sheet.mask.restore(under);
  sheet.mask.cover(outline, id);
  sheet.commit({ prompt, id, under, outline });
}

/** @param {Sheet} sheet @param {Point} point @param {number} id @param {boolean} extending */
function add(sheet, point, id, extending) {
  const { thing } = sheet.step;
  if (!extending || !thing) return mark(sheet, { points: [point], negatives: [], box: [] }, id);
  return mark(
    sheet,
    { ...thing.prompt, points: [...thing.prompt.points, point] },
    thing.id,
    thing.under,
  );
}

/** @param {Sheet} sheet @param {Point} point */
async function remove(sheet, point) {
  const { thing } = sheet.step;
  const index = sheet.mask.index(point);
  const id = sheet.mask.ids[index];
  if (thing && idAt(thing.outline, index) && idAt(thing.under, index) !== id) {
    const negatives = [...thing.prompt.negatives, point];
    await mark(sheet, { ...thing.prompt, negatives }, thing.id, thing.under);
  } else if (id) {
    sheet.mask.cover(await outlineOf(sheet, { points: [point], negatives: [], box: [] }), 0, id);
    sheet.commit();
  }
}

/** @param {PointerEvent} start @returns {Gesture} */
function panning(start) {
  let last = start;
  return {
    move(event) {
      pan(event.clientX - last.clientX, event.clientY - last.clientY);
      last = event;
    },
  };
}

/** @param {Sheet} sheet @param {PointerEvent} start @param {number} id @returns {Gesture} */
function painting(sheet, start, id) {
  let last = place(start);
  /** @param {PointerEvent} event */
  const move = (event) => {
    const [from, to, radius] = [last, place(event), size.valueAsNumber / 2 / scene.scale];
    last = to;
    inTurn(() => {
      sheet.mask.stroke(from, to, radius, id);
      draw(true);
    });
  };
  move(start);
  return { move, end: () => inTurn(() => sheet.commit()) };
}

/** @param {Sheet} sheet @param {PointerEvent} start @param {number} id @returns {Gesture} */
function boxing(sheet, start, id) {
  const corner = place(start);
  /** @param {PointerEvent} event @returns {Prompt} */
  const prompt = (event) => {
    const [xs, ys] = [sheet.mask.width, sheet.mask.height].map((side, axis) =>
      [corner[axis], place(event)[axis]]
        .map((n) => Math.min(Math.max(n, 0), side))
        .sort((a, b) => a - b),
    );
    return { points: [], negatives: [], box: [xs[0], ys[0], xs[1], ys[1]] };
  };
  return {
    move(event) {
      scene.pending = prompt(event);
    },
    end(event) {
      const boxed = prompt(event);
      const [x0, y0, x1, y1] = boxed.box;
      scene.pending = null;
      if (Math.min(x1 - x0, y1 - y0) * scene.scale > 3) inTurn(() => mark(sheet, boxed, id));
    },
  };
}

/** @param {Sheet} sheet @param {PointerEvent} event @returns {Gesture} */
function begin(sheet, event) {
  const [point, id] = [place(event), chosenClass()];
  const takes = event.button === 2 || event.altKey || tool === "remove" || tool === "eraser";
  if (spaceHeld || event.button === 1 || tool === "pan") return panning(event);
  if (!usesClicks()) return painting(sheet, event, takes ? 0 : id);
  if (tool === "box" && !takes && !event.shiftKey) return boxing(sheet, event, id);
  if (sheet.mask.holds(point))
    inTurn(() => (takes ? remove(sheet, point) : add(sheet, point, id, event.shiftKey)));
  return {};
}

canvas.onpointerdown = (event) => {
  if (!scene.sheet || gesture) return;
  canvas.setPointerCapture(event.pointerId);
  gesture = begin(scene.sheet, event);
};
canvas.onpointermove = (event) => {
  gesture?.move?.(event);
  const paints = !usesClicks() && canvas.dataset.tool !== "pan";
  scene.brush = paints ? { at: place(event), radius: size.valueAsNumber / 2 } : null;
  if (paints || gesture) draw();
};
canvas.onpointerup = canvas.onpointercancel = (event) => {
  gesture?.end?.(event);
  gesture = null;
  changed();
};
canvas.onpointerleave = () => holdSpace(spaceHeld);
canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onwheel = (event) => {
  event.preventDefault();
  const pinch = event.ctrlKey ? 4 : 1; // A touchpad's comes as small turns with Ctrl.
  const turn = Math.min(Math.max(event.deltaY * (event.deltaMode ? 30 : pinch), -150), 150);
  zoom(Math.exp(-turn / 400), event.offsetX, event.offsetY);
};
for (const button of $("tools").querySelectorAll("button")) {
  button.onclick = () => choose(button.dataset.tool ?? tool);
}
