/** The editor: opening a picture, confirming it, and going on. */

import { chooseClass } from "./classes.js";
import { $, enable, notify, withdraw, words, write } from "./dom.js";
import * as gallery from "./gallery.js";
import { changed, edit, isDue, known, onChange, post, Refusal, STATES } from "./server.js";
import { Sheet } from "./sheet.js";
import { choose, dragging, holdSpace, inTurn, queue, resizeBrush, usesClicks } from "./tools.js";
import { draw, fit, scene, zoom } from "./view.js";

const AHEAD = 4; // How many of the next pictures are predicted first.
const opacity = $("opacity", HTMLInputElement);
let name = "";
let loading = false;
/** @type {"cold" | "warming" | "warm"} Whether the picture is ready for clicks. */
let readiness = "cold";
let prepared = ""; // The picture that was last got ready ahead of time.
let shownOpacity = opacity.value;

/** @param {string} next */
export function open(next) {
  return inTurn(async () => (await leave()) && load(next));
}

/** Returns false if an edit could not be saved. The picture then stays open. */
async function leave() {
  const { sheet } = scene;
  if (sheet && !(await sheet.save())) return false;
  scene.sheet = null;
  sheet?.close();
  return true;
}

/** @param {string} next */
async function load(next) {
  const again = next === name && !scene.fitted;
  [name, loading] = [next, true];
  if (!again) readiness = "cold";
  document.body.dataset.view = "editor";
  $("unreadable").hidden = true;
  $("canvas").focus({ preventScroll: true });
  gallery.select(name);
  changed();
  try {
    const sheet = await Sheet.load(name, () => {
      draw(true);
      show();
    });
    sheet.reload = () => open(next);
    scene.sheet = sheet;
    if (!again) fit();
    draw(true);
  } catch (error) {
    write($("unreadable"), words(error));
    $("unreadable").hidden = false;
  }
  loading = false;
}

async function back() {
  if (!(await leave())) return;
  name = "";
  gallery.enter();
}

/** @param {number} by */
async function turn(by) {
  const next = gallery.neighbours(name, by)[0];
  if (next && (await leave())) await load(next.name);
}

function toReview() {
  return gallery.neighbours(name, 1).find(({ state }) => ["predicted", "draft"].includes(state));
}

/** Goes on to the next prediction, or to the gallery to watch the first ones come. */
async function confirm() {
  const { sheet } = scene;
  if (!sheet || !(await sheet.save(true))) return;
  const next = toReview();
  if (!next) return back();
  if (await leave()) await load(next.name);
}

function clear() {
  if (!scene.sheet || scene.sheet.empty) return;
  scene.sheet.mask.ids.fill(0);
  scene.sheet.commit();
}

async function discard() {
  const { sheet } = scene;
  if (!sheet || !(await sheet.save()) || !window.confirm("Discard your draft of this picture?"))
    return;
  await edit("discard", { name, seen: sheet.revision });
  if (await leave()) await load(name);
}

/** Encodes the picture while the person looks at it, unless they are only passing by. @param {Sheet} sheet */
async function warm(sheet) {
  readiness = "warming";
  await new Promise((resolve) => setTimeout(resolve, 250));
  if (sheet.name !== name) return;
  try {
    await post("warm", { name });
    withdraw("clicks");
  } catch (error) {
    // A stopped server has a notice of its own.
    if (error instanceof Refusal && error.status)
      notify("clicks", `Clicks and boxes do not work, but the brush does. ${words(error)}`);
  }
  if (sheet.name === name) readiness = "warm";
  show();
}

/** Gets the next picture ready for clicks, once the predictions that come first are done. */
function prepare() {
  const next = toReview()?.name;
  const waiting = known.screen.some((each) => isDue(known.pictures.get(each)));
  if (!next || next === prepared || readiness !== "warm" || waiting || !usesClicks()) return;
  prepared = next;
  post("warm", { name: next }).catch(() => {}); // Any fault is shown when it is opened.
}

function activity() {
  if (loading) return "Opening the picture…";
  if (readiness === "warming" && usesClicks()) {
    return known.clicksLoaded
      ? "Getting this picture ready for clicks…"
      : "Loading the model for clicks. The first time, it is downloaded…";
  }
  return scene.pending && !dragging() ? "Outlining…" : "";
}

function show() {
  if (!name) return;
  const { sheet } = scene;
  const entry = known.pictures.get(name);
  const state = sheet?.state ?? entry?.state ?? "unlabelled";
  if (sheet && readiness === "cold" && usesClicks()) warm(sheet);
  known.screen = [
    name,
    ...gallery
      .neighbours(name, 1)
      .slice(0, AHEAD)
      .map((next) => next.name),
  ];
  prepare();

  write($("name"), name);
  $("state").dataset.state = state;
  /** @type {Record<string, string>} */
  const remark = {
    predicted: ", not yet checked",
    draft: ", not yet confirmed",
    confirmed: sheet?.empty ? " as empty" : "",
  };
  write($("state"), STATES[state] + (remark[state] ?? ""));
  const saved = sheet?.revision && !queue.waiting && !dragging() ? "Saved" : "";
  write($("saved"), sheet?.failed ? "Not saved" : sheet?.unsaved ? "Saving…" : saved);
  $("saved").className = sheet?.failed ? "failed" : "muted";
  write($("working"), activity());
  $("working").hidden = !activity();
  $("discard").hidden = !sheet || state !== "draft";
  enable("undo", Boolean(sheet?.position));
  enable("redo", Boolean(sheet?.steps[sheet.position + 1]));
  enable("nothing", Boolean(sheet));
  for (const id of ["confirm", "clear"]) enable(id, Boolean(sheet && !sheet.empty));
  enable("previous", gallery.neighbours(name, -1).length > 0);
  enable("next", gallery.neighbours(name, 1).length > 0);
  draw();
}

/** @param {() => unknown} job */
const queued = (job) => () => dragging() || inTurn(job);

/** A second press of a key must not act on the next picture, which nobody has seen. @param {() => unknown} job */
const onThis = (job) => () => {
  const { sheet } = scene;
  if (sheet && !dragging()) inTurn(() => sheet === scene.sheet && job());
};

const buttons = {
  back: queued(back),
  previous: queued(() => turn(-1)),
  next: queued(() => turn(1)),
  undo: onThis(() => scene.sheet?.travel(-1)),
  redo: onThis(() => scene.sheet?.travel(1)),
  clear: onThis(clear),
  discard: onThis(discard),
  confirm: onThis(() => {
    if (scene.sheet?.empty)
      throw new Error(
        "Nothing is marked. If the picture has none of your classes, choose Nothing here.",
      );
    return confirm();
  }),
  nothing: onThis(() => {
    clear();
    return confirm();
  }),
  fit,
  "zoom-in": () => zoom(1.5),
  "zoom-out": () => zoom(1 / 1.5),
};

/** @type {Record<string, () => unknown>} */
export const keys = {
  ...Object.fromEntries([..."123456789"].map((key, index) => [key, () => chooseClass(index)])),
  c: () => choose("add"),
  x: () => choose("remove"),
  r: () => choose("box"),
  b: () => choose("brush"),
  e: () => choose("eraser"),
  h: () => choose("pan"),
  " ": () => holdSpace(true),
  "[": () => resizeBrush(0.8),
  "]": () => resizeBrush(1.25),
  o: () => {
    if (opacity.valueAsNumber) shownOpacity = opacity.value;
    opacity.value = opacity.valueAsNumber ? "0" : shownOpacity;
    draw();
  },
  f: fit,
  "+": buttons["zoom-in"],
  "=": buttons["zoom-in"],
  "-": buttons["zoom-out"],
  n: buttons.nothing,
  enter: buttons.confirm,
  escape: buttons.back,
  arrowleft: buttons.previous,
  arrowright: buttons.next,
  "ctrl+z": buttons.undo,
  "ctrl+shift+z": buttons.redo,
  "ctrl+y": buttons.redo,
};

for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
opacity.oninput = () => draw();
addEventListener("keyup", (event) => event.key === " " && holdSpace(false));
addEventListener("blur", () => holdSpace(false));
addEventListener("beforeunload", (event) => {
  if (scene.sheet?.unsaved || scene.sheet?.failed || scene.pending) event.preventDefault();
});
onChange(() => {
  show();
  // A first prediction fills a blank picture. A later one never changes what is being looked at.
  const { sheet } = scene;
  const blank =
    sheet?.opened === "unlabelled" && sheet.steps.length === 1 && !queue.waiting && !dragging();
  if (blank && known.pictures.get(name)?.state === "predicted") open(name);
});
choose("add");
