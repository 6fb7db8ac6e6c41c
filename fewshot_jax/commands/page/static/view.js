/** Draws the open picture. The overlay is made for the screen's pixels, so a photo's size costs nothing. */

import { $, write } from "./dom.js";
import { known } from "./server.js";

/** @typedef {import("./mask.js").Point} Point */

const WHITE = 0xffffffff;
const canvas = $("canvas", HTMLCanvasElement);
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const layer = new OffscreenCanvas(1, 1);

/** What is drawn. After a change, call `draw`. */
export const scene = {
  /** @type {import("./sheet.js").Sheet | null} */
  sheet: null,
  scale: 1, // From the picture's pixels to the page's.
  left: 0,
  top: 0,
  fitted: true,
  /** @type {{at: Point, radius: number} | null} */
  brush: null,
  /** @type {import("./sheet.js").Prompt | null} A box being dragged, or a click being answered. */
  pending: null,
};
let overlay = new ImageData(1, 1);
let overlayOf = "";
let maskVersion = 0;
let frame = 0;

/** @param {boolean} [maskChanged] */
export function draw(maskChanged = false) {
  if (maskChanged) maskVersion += 1;
  if (!frame) frame = requestAnimationFrame(render);
}

/** Returns the place in the picture. @param {MouseEvent} event @returns {Point} */
export function place(event) {
  const { left, top } = canvas.getBoundingClientRect();
  return [
    (event.clientX - left - scene.left) / scene.scale,
    (event.clientY - top - scene.top) / scene.scale,
  ];
}

export function fit() {
  if (!scene.sheet) return;
  const { width, height } = scene.sheet.mask;
  scene.scale = fitting(scene.sheet.mask);
  scene.left = (canvas.clientWidth - width * scene.scale) / 2;
  scene.top = (canvas.clientHeight - height * scene.scale) / 2;
  scene.fitted = true;
  draw();
}

/** @param {{width: number, height: number}} size */
function fitting({ width, height }) {
  return Math.max(
    Math.min((canvas.clientWidth - 24) / width, (canvas.clientHeight - 24) / height),
    1e-4,
  );
}

/** Keeps the point (x, y) of the canvas where it is. @param {number} factor */
export function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  if (!scene.sheet) return;
  const least = fitting(scene.sheet.mask);
  const ratio =
    Math.min(Math.max(scene.scale * factor, least / 2), Math.max(40, least)) / scene.scale;
  scene.scale *= ratio;
  pan((scene.left - x) * (ratio - 1), (scene.top - y) * (ratio - 1));
}

/** A part of the picture always stays in view. @param {number} dx @param {number} dy */
export function pan(dx, dy) {
  if (!scene.sheet) return;
  const { width, height } = scene.sheet.mask;
  scene.left = Math.min(
    Math.max(scene.left + dx, 40 - width * scene.scale),
    canvas.clientWidth - 40,
  );
  scene.top = Math.min(
    Math.max(scene.top + dy, 40 - height * scene.scale),
    canvas.clientHeight - 40,
  );
  scene.fitted = false;
  draw();
}

function render() {
  frame = 0;
  const { sheet, scale, left, top } = scene;
  const density = Math.min(devicePixelRatio, 2);
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((n) =>
    Math.round(n * density),
  );
  if (!width || !height) return;
  if (canvas.width !== width || canvas.height !== height || overlay.width !== width) {
    for (const each of [canvas, layer]) Object.assign(each, { width, height });
    overlay = new ImageData(width, height);
  }
  context.reset();
  if (!sheet) return;
  write($("fit"), `${Math.round(100 * scale)}%`);

  context.scale(density, density);
  const [small, whole] = sheet.images;
  context.imageSmoothingEnabled = scale < 4;
  const image = whole.width * scale * density > small.width ? whole : small;
  context.drawImage(image, left, top, whole.width * scale, whole.height * scale);

  const opacity = $("opacity", HTMLInputElement).valueAsNumber / 100;
  if (!opacity) return marks();
  const key = JSON.stringify([
    maskVersion,
    scale,
    left,
    top,
    width,
    height,
    opacity,
    known.classes,
  ]);
  if (key !== overlayOf) tint(sheet, density, opacity);
  overlayOf = key;
  context.drawImage(layer, 0, 0, width / density, height / density);
  marks();
}

/**
 * A prediction is striped, and a person's work is solid.
 * @param {import("./sheet.js").Sheet} sheet @param {number} density @param {number} opacity
 */
function tint({ mask, state }, density, opacity) {
  const { width, height } = overlay;
  const pixels = new Uint32Array(overlay.data.buffer).fill(0);
  const solid = palette(opacity);
  const faint = state === "predicted" ? palette(opacity * 0.4) : solid;
  /** Returns the picture's row or column under each of the screen's. @param {number} count @param {number} start */
  const under = (count, start) =>
    Int32Array.from({ length: count }, (_, i) =>
      Math.floor(((i + 0.5) / density - start) / scene.scale),
    );
  const [columns, rows] = [under(width, scene.left), under(height, scene.top)];
  const first = columns.findIndex((column) => column >= 0);
  const above = new Uint8Array(width);
  const stripe = density > 1.4 ? 16 : 8;
  const { ids } = mask;
  for (let y = 0; y < height; y += 1) {
    if (rows[y] < 0 || rows[y] >= mask.height) continue;
    const start = rows[y] * mask.width;
    for (let x = first, before = 0; x < width && columns[x] < mask.width; x += 1) {
      const id = ids[start + columns[x]];
      if ((x && id !== before) || (y && id !== above[x])) pixels[y * width + x] = WHITE;
      else if (id) pixels[y * width + x] = (x + y) & stripe ? faint[id] : solid[id];
      above[x] = before = id;
    }
  }
  layer.getContext("2d")?.putImageData(overlay, 0, 0);
}

/** Returns each id's colour as a pixel. Void is grey. @param {number} opacity */
function palette(opacity) {
  const bytes = new Uint8Array(4 * 256).fill(128);
  for (const { id, colour } of known.classes) {
    bytes.set(
      [1, 3, 5].map((i) => Number.parseInt(colour.slice(i, i + 2), 16)),
      4 * id,
    );
  }
  for (let id = 0; id < 256; id += 1) bytes[4 * id + 3] = 255 * opacity;
  return new Uint32Array(bytes.buffer);
}

/** Draws the clicks, the box and the brush, in white on black so that they show on anything. */
function marks() {
  const { scale, left, top, brush } = scene;
  const prompt = scene.pending ?? scene.sheet?.step.thing?.prompt;
  /** @param {number[]} point @returns {Point} */
  const shown = ([x, y]) => [left + x * scale, top + y * scale];
  /** @param {Path2D} path */
  const outline = (path) => {
    for (const [strokeStyle, lineWidth] of [
      ["#000a", 3.5],
      ["#fff", 1.5],
    ]) {
      Object.assign(context, { strokeStyle, lineWidth }).stroke(path);
    }
  };
  /** @param {Point} at @param {number} radius */
  const circle = (at, radius) => {
    const path = new Path2D();
    path.arc(...shown(at), radius, 0, 2 * Math.PI);
    return path;
  };
  if (brush) outline(circle(brush.at, brush.radius));
  if (!prompt) return;
  if (prompt.box.length) {
    const [x0, y0, x1, y1] = [...shown(prompt.box), ...shown(prompt.box.slice(2))];
    outline(new Path2D(`M${x0} ${y0}H${x1}V${y1}H${x0}Z`));
  }
  for (const point of [...prompt.points, ...prompt.negatives]) {
    const adds = prompt.points.includes(point);
    context.fillStyle = adds ? "#13733f" : "#b4232a";
    context.fill(circle(point, 8));
    outline(circle(point, 8));
    context.stroke(new Path2D(`M${shown(point)}m-4 0h8${adds ? "m-4 -4v8" : ""}`));
  }
}

new ResizeObserver(() => (scene.fitted ? fit() : draw())).observe(canvas);
