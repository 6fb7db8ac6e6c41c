/** How far the work is, what the model is doing, and how well it does. */

import { $, counted, notify, withdraw, write } from "./dom.js";
import { hooks } from "./gallery.js";
import { count, known, onChange, post } from "./server.js";

/** @typedef {import("./server.js").Model} Model */

/** @param {Model} model */
function doing({ phase, paused, examples, done, total }) {
  if (!known.online) return "Not connected";
  if (phase === "failed") return "Predictions have stopped";
  if (phase === "idle") return examples && total ? "Predictions are up to date" : "";
  if (phase === "loading") return "Loading the model. The first time, it is downloaded…";
  if (paused) return "Predictions wait while a picture gets ready for clicks";
  if (phase === "compiling") return "Compiling the model…";
  if (phase === "learning") return `Learning from ${counted(examples, "picture")}…`;
  if (phase === "scoring") return "Working out the score…";
  return `Predicted ${done.toLocaleString("en")} of ${total.toLocaleString("en")}`;
}

function advice() {
  if (count(({ state }) => state === "predicted" || state === "draft"))
    return "Open the worst masks and correct them, which improves the others. Press A to accept a good one.";
  if (count(({ state }) => state === "unlabelled"))
    return "The predictions will appear here. You can label another picture meanwhile.";
  return "Nothing is left to review. Press Export to take the masks away.";
}

/** @param {Model} model */
function showScore({ score, scores }) {
  $("quality").dataset.scored = String(Boolean(score));
  $("scored").hidden = !score;
  $("outlier").hidden = !score?.outlier;
  write(
    $("score-note"),
    score
      ? "Leave-one-out IoU: how well each confirmed mask is predicted from the others. Once it levels off, further corrections teach little."
      : "A score comes once you have confirmed two pictures of a class.",
  );
  if (!score) return;
  write($("score"), `${Math.round(100 * score.iou)}%`);
  $("score").title = known.classes
    .flatMap(({ id, name }) =>
      id in score.classes ? `${name}: ${Math.round(100 * score.classes[id])}%` : [],
    )
    .join("\n");
  write($("outlier"), `Check ${score.outlier}, which disagrees with the rest`);
  const values = scores.map(([, iou]) => iou);
  const [low, high] = [Math.min(...values) - 0.05, Math.max(...values) + 0.05];
  const points = values.map((iou, i) => [
    values.length > 1 ? 8 + (114 * i) / (values.length - 1) : 65,
    40 - (36 * (iou - low)) / (high - low),
  ]);
  const [line, dot] = $("curve").children;
  const [x, y] = points.at(-1) ?? [65, 22];
  line.setAttribute("points", points.join(" "));
  dot.setAttribute("cx", String(x));
  dot.setAttribute("cy", String(y));
}

onChange(() => {
  const { model, title, pictures } = known;
  if (!model) return;
  const confirmed = count(({ state }) => state === "confirmed");
  document.title = `${title} · fewshot label`;
  write($("title"), title);
  write(
    $("count"),
    `${confirmed.toLocaleString("en")} of ${counted(pictures.size, "picture")} confirmed`,
  );
  write($("model-text"), doing(model));
  const bar = $("model-progress", HTMLProgressElement);
  bar.hidden = !known.online || ["idle", "failed"].includes(model.phase);
  if (["loading", "compiling", "learning"].includes(model.phase)) bar.removeAttribute("value");
  else bar.value = model.done / Math.max(model.total, 1);
  if (model.fault)
    notify("model", `The predictions have stopped. ${model.fault}`, {
      "Try again": () => post("retry"),
    });
  else withdraw("model");
  $("advice").hidden = !model.examples;
  write($("advice-text"), advice());
  showScore(model);
});
$("outlier").onclick = () => hooks.open(known.model?.score?.outlier ?? "");
