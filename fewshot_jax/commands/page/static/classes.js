/** The list of classes, and which of them is being drawn. */

import { $, make, notify, withdraw, words, write } from "./dom.js";
import { known, onChange, setClasses } from "./server.js";

/** @typedef {import("./server.js").Class} Class */

/** @type {Map<number, HTMLElement>} Rows are kept, so that typing in one is not interrupted. */
const rows = new Map();
let chosen = 0;
let sending = Promise.resolve();
let unanswered = 0;

export function chosenClass() {
  return (known.classes.find(({ id }) => id === chosen) ?? known.classes[0]).id;
}

/** @param {number} index */
export function chooseClass(index) {
  chosen = known.classes[index]?.id ?? chosen;
  show();
}

/** @param {(classes: Class[]) => Partial<Class>[]} alter */
function change(alter) {
  unanswered += 1;
  sending = sending.then(async () => {
    await setClasses(alter(known.classes)).then(
      () => withdraw("classes"),
      (error) => notify("classes", `The classes were not changed. ${words(error)}`),
    );
    unanswered -= 1;
    show();
  });
  return sending;
}

/** @param {number} id */
function newRow(id) {
  const colour = make("input", { type: "color" });
  const name = make("input", { type: "text", maxLength: 100, spellcheck: false });
  const pick = make("button", { className: "icon editing" }, make("kbd"));
  const remove = make("button", { className: "icon" }, "×");
  /** @param {Partial<Class>} fields */
  const set = (fields) =>
    change((all) => all.map((each) => (each.id === id ? { ...each, ...fields } : each)));
  colour.onchange = () => set({ colour: colour.value });
  name.onchange = () => set({ name: name.value });
  name.onfocus = () => name.select();
  // A click that chooses a class must not start to rename it: the next tool's key would do so.
  name.onmousedown = (event) => {
    if (document.body.dataset.view !== "editor" || id === chosenClass()) return;
    event.preventDefault();
    $("canvas").focus();
  };
  name.onkeydown = ({ key, isComposing }) => {
    if (key === "Escape") name.value = known.classes.find((each) => each.id === id)?.name ?? "";
    if (["Enter", "Escape"].includes(key) && !isComposing) name.blur();
  };
  remove.onclick = () => change((all) => all.filter((each) => each.id !== id));
  const row = make("li", {}, colour, name, pick, remove);
  row.onclick = ({ target }) => {
    if (target !== remove) chooseClass(known.classes.findIndex((each) => each.id === id));
  };
  rows.set(id, row);
  return $("classes").appendChild(row);
}

function show() {
  for (const [id, row] of rows) {
    if (known.classes.some((each) => each.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  known.classes.forEach(({ id, name, colour }, index) => {
    const row = rows.get(id) ?? newRow(id);
    const [swatch, field] = row.querySelectorAll("input");
    const [pick, remove] = row.querySelectorAll("button");
    if (!unanswered && document.activeElement !== field) field.value = name;
    if (!unanswered && document.activeElement !== swatch) swatch.value = colour;
    swatch.ariaLabel = `Colour of ${name}`;
    field.ariaLabel = `Name of class ${index + 1}`;
    pick.ariaLabel = `Draw ${name}`;
    pick.ariaPressed = String(id === chosenClass());
    write(pick.children[0], index < 9 ? String(index + 1) : "•");
    remove.ariaLabel = remove.title = `Remove ${name}`;
    remove.hidden = known.classes.length < 2;
  });
}

$("add-class").onclick = async () => {
  let id = 0;
  await change((all) => {
    id = Math.max(...all.map((each) => each.id)) + 1;
    let number = id;
    while (all.some(({ name }) => name.toLowerCase() === `class ${number}`)) number += 1;
    return [...all, { id, name: `class ${number}` }];
  });
  chooseClass(known.classes.findIndex((each) => each.id === id));
  rows.get(id)?.querySelectorAll("input")[1].focus();
};
onChange(show);
