/** The gallery. Only the cards in view exist, so a folder's size costs nothing. */

import { $, enable, make, notify, withdraw, words, write } from "./dom.js";
import { address, boot, count, edit, isDue, known, onChange, Refusal, STATES } from "./server.js";

/** @typedef {import("./server.js").Entry} Entry */

const SMALL = { width: 160, height: 142 }; // A card may be wider.
const LARGE = { width: 300, height: 260 };
const REACTION = 500; // Milliseconds. A key that comes sooner was meant for the card before.
const RANKS = { draft: 0, predicted: 1, unlabelled: 2, confirmed: 3, unreadable: 4 };
const grid = $("grid");
const classFilter = $("class-filter", HTMLSelectElement);
/** @type {Map<string, HTMLElement>} */
const cards = new Map();
/** @type {string[]} */
let order = [];
let stateFilter = "all";
let selected = "";
let held = false; // Once a person has begun to go through the cards, they stay in their places.
let sortedAt = 0;
let movedAt = Number.NEGATIVE_INFINITY; // When a sort last put another card under the selection.
let size = SMALL;
let columns = 1;
let made = 0;
let loadTimer = 0;
let acting = Promise.resolve();

export const hooks = { open: (/** @type {string} */ _name) => {} };

function ranked() {
  const id = Number(classFilter.value);
  return [...known.pictures.values()]
    .filter(
      ({ state, classes }) => ["all", state].includes(stateFilter) && (!id || classes.includes(id)),
    )
    .sort((a, b) => RANKS[a.state] - RANKS[b.state] || (b.uncertainty ?? 0) - (a.uncertainty ?? 0))
    .map(({ name }) => name);
}

function sort() {
  held = false;
  grid.scrollTop = 0;
  order = ranked();
  selected = order[0] ?? "";
  update();
}

export function enter() {
  document.body.dataset.view = "gallery";
  grid.focus();
  // Someone who is far down the list wants to find their place again.
  if (order.indexOf(selected) < columns * Math.ceil(grid.clientHeight / size.height)) return sort();
  update();
  select(selected);
}

/** Returns the pictures after this one or before it, the nearest first. @param {string} name @param {number} way */
export function neighbours(name, way) {
  const at = order.indexOf(name);
  const names = way > 0 ? order.slice(at + 1) : order.slice(0, Math.max(at, 0)).reverse();
  return names.flatMap((each) => known.pictures.get(each) ?? []);
}

/** @param {string} name */
export function select(name) {
  [selected, held] = [name, true];
  const top = Math.floor(order.indexOf(name) / columns) * size.height;
  grid.scrollTop = Math.min(Math.max(grid.scrollTop, top + size.height - grid.clientHeight), top);
  layOut();
}

/** @param {number} by */
function move(by) {
  select(order[Math.min(Math.max(order.indexOf(selected) + by, 0), order.length - 1)] ?? "");
}

/** @param {string} action @param {string} name @param {string} seen */
function act(action, name, seen) {
  acting = acting.then(() =>
    edit(action, { name, seen }).then(
      () => withdraw("action"),
      (error) =>
        notify("action", `${name} was not changed. ${words(error)}`, {
          ...(error instanceof Refusal && error.status === 409
            ? {}
            : { "Try again": () => act(action, name, seen) }),
          Dismiss: () => withdraw("action"),
        }),
    ),
  );
}

/** Confirms the mask that the card shows, though a newer prediction may have come since. */
function accept(name = selected) {
  const shown = cards.get(name)?.dataset.shown;
  if (!shown || !acceptable(name) || performance.now() < movedAt + REACTION) return;
  act("accept", name, shown);
  select(name);
  move(1);
}

function unconfirm() {
  const entry = known.pictures.get(selected);
  if (entry?.state === "confirmed") act("unconfirm", selected, entry.revision);
}

/** @param {string} name */
function acceptable(name) {
  return ["predicted", "draft"].includes(known.pictures.get(name)?.state ?? "");
}

/** @param {string} name */
function newCard(name) {
  const image = make("img", { alt: "", draggable: false });
  const button = make(
    "button",
    { className: "primary", tabIndex: -1, ariaHidden: "true" },
    "Accept",
  );
  made += 1;
  const card = make(
    "div",
    { className: "card", id: `card-${made}`, role: "option", title: name },
    image,
    make("p", { hidden: true }, "This file cannot be read"),
    make("span", { className: "badge" }),
    make("span", { className: "name" }, name.slice(name.lastIndexOf("/") + 1)),
    make("span", { className: "doubt", title: "How uncertain the model is" }),
    button,
  );
  card.onclick = (event) => (event.target === button ? accept(name) : hooks.open(name));
  image.onload = () => {
    card.dataset.shown = new URL(image.currentSrc).searchParams.get("seen") ?? "";
  };
  image.onerror = () => image.removeAttribute("src"); // It is asked for again.
  cards.set(name, card);
  return $("cards").appendChild(card);
}

/** @param {HTMLElement} card @param {Entry} entry */
function fill(card, { name, state, classes, uncertainty }) {
  const [, fault, badge, , doubt] = card.children;
  card.dataset.state = state;
  card.ariaSelected = String(name === selected);
  fault.toggleAttribute("hidden", state !== "unreadable");
  write(
    badge,
    (state === "confirmed" ? "✓ " : "") + STATES[state] + (classes.length ? "" : ", empty"),
  );
  write(doubt, uncertainty === null ? "" : `${Math.round(100 * uncertainty)}% unsure`);
}

function loadImages() {
  const look = boot() + known.classes.map(({ id, colour }) => id + colour).join();
  for (const [name, card] of cards) {
    const [entry, image] = [known.pictures.get(name), card.querySelector("img")];
    if (!entry || !image?.complete || entry.state === "unreadable" || !known.online) continue;
    const source = address("thumbnail", { name, seen: entry.revision, look });
    if (image.getAttribute("src") !== source) image.src = source;
  }
}

function layOut() {
  if (document.body.dataset.view !== "gallery") return;
  const width = $("cards").clientWidth;
  columns = Math.max(Math.floor(width / size.width), 1);
  $("cards").style.height = `${Math.ceil(order.length / columns) * size.height}px`;
  const first = Math.floor(grid.scrollTop / size.height) * columns;
  const last = Math.ceil((grid.scrollTop + grid.clientHeight) / size.height) * columns;
  known.screen = order.slice(first, last);
  const start = Math.max(first - columns, 0);
  const near = order.slice(start, last + columns);
  for (const [name, card] of cards) {
    if (near.includes(name)) continue;
    card.querySelector("img")?.removeAttribute("src"); // This ends its request.
    card.remove();
    cards.delete(name);
  }
  near.forEach((name, i) => {
    const [card, at, entry] = [
      cards.get(name) ?? newCard(name),
      start + i,
      known.pictures.get(name),
    ];
    Object.assign(card, { ariaPosInSet: at + 1, ariaSetSize: order.length });
    Object.assign(card.style, {
      left: `${((at % columns) * width) / columns}px`,
      top: `${Math.floor(at / columns) * size.height}px`,
      width: `${width / columns - 10}px`,
      height: `${size.height - 10}px`,
    });
    if (entry) fill(card, entry);
  });
  clearTimeout(loadTimer); // Cards that only fly past are never loaded.
  loadTimer = setTimeout(loadImages, 40);

  const entry = known.pictures.get(selected);
  grid.setAttribute("aria-activedescendant", cards.get(selected)?.id ?? "");
  write($("selected"), entry?.fault ?? selected);
  enable("open", Boolean(entry));
  enable("accept", acceptable(selected));
  $("unconfirm").hidden = entry?.state !== "confirmed";
}

const chips = Object.entries({ all: "All", ...STATES }).map(([state, label]) => {
  const number = make("span");
  const button = $("states").appendChild(make("button", { hidden: true }, label, number));
  button.onclick = () => {
    stateFilter = state;
    sort();
  };
  return { state, number, button };
});

function showFilters() {
  for (const { state, number, button } of chips) {
    const total = count((entry) => ["all", entry.state].includes(state));
    write(number, total.toLocaleString("en"));
    button.ariaPressed = String(state === stateFilter);
    button.hidden = !total && state !== stateFilter;
  }
  const options = [{ id: 0, name: "All classes" }, ...known.classes];
  if (classFilter.dataset.options === JSON.stringify(options)) return;
  const chosen = Number(classFilter.value);
  classFilter.dataset.options = JSON.stringify(options);
  classFilter.replaceChildren(
    ...options.map(({ id, name }) => new Option(name, String(id), false, id === chosen)),
  );
}

/** The cards sort themselves only once those in view are up to date, and not all the time. */
function maySort() {
  const current = !known.screen.some((name) => isDue(known.pictures.get(name)));
  const due = known.model?.phase === "idle" || performance.now() > sortedAt + 4000;
  return !held && !grid.scrollTop && current && due;
}

function update() {
  if (document.body.dataset.view !== "gallery" || !known.cursor) return;
  showFilters();
  const fresh = ranked();
  if (!order.length || maySort()) {
    if (selected && selected !== fresh[0]) movedAt = performance.now();
    [order, selected, sortedAt] = [fresh, fresh[0] ?? "", performance.now()];
  }
  const behind = fresh.length !== order.length || fresh.some((name, i) => name !== order[i]);
  const predicted = count(({ state }) => state === "predicted");
  $("sort").hidden = !behind || (!predicted && fresh.length === order.length);
  $("sorted").hidden = behind || !predicted;
  $("none").hidden = order.length > 0;
  $("welcome").hidden = Boolean(known.model?.examples);
  layOut();
}

function enlarge() {
  size = size === SMALL ? LARGE : SMALL;
  $("enlarge").ariaPressed = String(size === LARGE);
  layOut();
  select(selected);
}

const openSelected = () => selected && hooks.open(selected);

/** @type {Record<string, () => unknown>} */
export const keys = {
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  arrowup: () => move(-columns),
  arrowdown: () => move(columns),
  home: () => move(-order.length),
  end: () => move(order.length),
  enter: openSelected,
  a: () => accept(),
  u: unconfirm,
  s: sort,
  l: enlarge,
};

$("open").onclick = $("begin").onclick = openSelected;
$("accept").onclick = () => accept();
$("enlarge").onclick = enlarge;
$("unconfirm").onclick = unconfirm;
$("sort").onclick = classFilter.onchange = sort;
grid.onscroll = layOut;
grid.onpointermove = (event) => {
  held ||=
    Boolean(event.movementX || event.movementY) &&
    known.screen.every((name) => known.pictures.get(name)?.state !== "unlabelled");
};
new ResizeObserver(layOut).observe(grid);
onChange(update);
