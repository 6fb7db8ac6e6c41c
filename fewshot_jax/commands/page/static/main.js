/** Starts the page, and hands each key to the view that is shown. */

import { $ } from "./dom.js";
import * as editor from "./editor.js";
import "./finish.js";
import * as gallery from "./gallery.js";
import "./progress.js";
import { follow } from "./server.js";

const CONTROLS_OWN = /^(enter| |arrow.*|home|end)$/;
const REPEATS = /^(arrow.*|ctrl.*|[-+=[\]])$/; // A held key must not confirm a row of pictures.

const editing = () => document.body.dataset.view === "editor";
const showKeys = () => $("keys", HTMLDialogElement).showModal();

addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (document.querySelector("dialog[open]") || target.matches("[type=text], select")) return;
  const control = (event.ctrlKey || event.metaKey) && !event.altKey; // Both together are AltGr.
  const key = (control ? `ctrl+${event.shiftKey ? "shift+" : ""}` : "") + event.key.toLowerCase();
  const action = key === "?" ? showKeys : (editing() ? editor : gallery).keys[key];
  if (!action || (target.matches("button, input") && CONTROLS_OWN.test(key))) return;
  event.preventDefault();
  if (!event.repeat || REPEATS.test(key)) action();
});

// After a control was used with the pointer, Enter and the arrows still belong to the view.
addEventListener("click", ({ detail, target }) => {
  const control = /** @type {Element} */ (target).closest("button, [type=range]");
  if (detail && control && !document.querySelector("dialog[open]"))
    $(editing() ? "canvas" : "grid").focus();
});

gallery.hooks.open = editor.open;
$("show-keys").onclick = showKeys;
$("grid").focus();
follow();
