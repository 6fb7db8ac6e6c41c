/** The dialog that exports the masks and saves the task. */

import { $, counted, enable, make, words, write } from "./dom.js";
import { address, count, known, onChange, post } from "./server.js";

const dialog = $("finish", HTMLDialogElement);
let exporting = false;

function show() {
  if (!dialog.open) return;
  const masked = count(({ state }) => ["confirmed", "draft", "predicted"].includes(state));
  write($("only-confirmed"), `Confirmed only (${count(({ confirmed }) => confirmed)})`);
  write($("everything"), `All with a mask, also unchecked predictions and drafts (${masked})`);
  write($("training"), known.training);
  if (exporting) write($("export-result"), `Writing… ${Math.round(100 * known.exported)}%`);
}

/** Runs a button's job, and says beside it how that went. @param {string} button @param {string} result @param {() => Promise<string>} job */
async function report(button, result, job) {
  enable(button, false);
  Object.assign($(result), { className: "muted", textContent: "Working…" });
  try {
    write($(result), await job());
  } catch (error) {
    Object.assign($(result), { className: "failed", textContent: words(error) });
  }
  enable(button, true);
}

async function download() {
  const form = new FormData($("export-form", HTMLFormElement));
  const everything = form.get("which") === "all";
  exporting = true;
  const response = await post("export", {}, { formats: form.getAll("format"), everything }).finally(
    () => {
      exporting = false;
    },
  );
  const { written, left } = await response.json();
  const name = `${known.title}-${everything ? "with-predictions" : "confirmed"}.zip`;
  make("a", { href: address("download"), download: name }).click();
  return `Exported ${counted(written, "picture")}.${left ? ` ${left} had no mask, or could not be read.` : ""}`;
}

async function saveTask() {
  const { command } = await (await post("task")).json();
  Object.assign($("task-command"), { hidden: false, textContent: command });
  return "Saved. Use it with this command.";
}

$("show-finish").onclick = () => {
  dialog.showModal();
  show();
};
$("export-form").onsubmit = (event) => {
  event.preventDefault();
  report("export", "export-result", download);
};
$("save-task").onclick = () => report("save-task", "task-result", saveTask);
onChange(show);
