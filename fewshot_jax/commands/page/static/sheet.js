/** The picture that is open: its mask, its history, and getting each edit onto the disk. */

import { notify, withdraw, words } from "./dom.js";
import { Mask, runsOf } from "./mask.js";
import { edit, Refusal, request } from "./server.js";

/**
 * @typedef {import("./mask.js").Point} Point
 * @typedef {{points: Point[], negatives: Point[], box: number[]}} Prompt
 * @typedef {{prompt: Prompt, id: number, under: Uint32Array, outline: Uint32Array}} Thing
 *   The object that was last clicked, which further clicks refine.
 * @typedef {{runs: Uint32Array, thing?: Thing}} Step
 */

const STEPS = 200; // Of undoing.
const SMALL = 2048; // The longer side of the copy that is drawn when zoomed out.

export class Sheet {
  /** @param {string} name @param {() => void} onChange */
  static async load(name, onChange) {
    const [picture, mask] = await Promise.all([
      request("picture", { name }),
      request("mask", { name }),
    ]);
    const image = await createImageBitmap(await picture.blob());
    const resizeWidth = Math.ceil(
      image.width * Math.min(SMALL / Math.max(image.width, image.height), 1),
    );
    const small = await createImageBitmap(image, { resizeWidth, resizeQuality: "medium" });
    return new Sheet(name, [small, image], await runsOf(mask), mask.headers, onChange);
  }

  /**
   * @param {string} name @param {ImageBitmap[]} images @param {Uint32Array} runs
   * @param {Headers} headers @param {() => void} onChange
   */
  constructor(name, images, runs, headers, onChange) {
    this.name = name;
    this.images = images;
    this.onChange = onChange;
    this.mask = new Mask(images[1].width, images[1].height, runs);
    this.opened = /** @type {import("./server.js").State} */ (headers.get("State"));
    this.revision = headers.get("Revision") ?? "";
    /** @type {Step} */
    this.first = { runs };
    this.steps = [this.first];
    this.position = 0;
    this.saved = this.first; // What the disk holds.
    this.writes = 0; // Under way. After an undo and a redo, the disk may yet get the undone step.
    this.failed = false;
    /** @type {(() => void) | undefined} Opens the picture afresh. */
    this.reload = undefined;
    /** @type {Promise<unknown>} Saves go one at a time, each with the revision from the last. */
    this.saving = Promise.resolve();
  }

  get step() {
    return this.steps[this.position];
  }

  get unsaved() {
    return this.step !== this.saved || this.writes > 0;
  }

  get state() {
    return this.step === this.first ? this.opened : "draft";
  }

  get empty() {
    return this.step.runs.length === 2 && this.step.runs[0] === 0;
  }

  /** Takes the mask as it is now for a step that can be undone. @param {Thing} [thing] */
  commit(thing) {
    const kept = this.steps.slice(Math.max(this.position - STEPS, 0), this.position + 1);
    this.steps = [...kept, { runs: this.mask.runs(), thing }];
    this.position = kept.length;
    this.save();
  }

  /** Undoes or redoes. @param {number} by */
  travel(by) {
    if (!this.steps[this.position + by]) return;
    this.position += by;
    this.mask.restore(this.step.runs);
    this.save();
  }

  /** Returns whether all is on disk. @param {boolean} [confirm] @returns {Promise<boolean>} */
  save(confirm = false) {
    this.writes += 1;
    this.onChange();
    const done = this.saving
      .then(() => this.send(confirm))
      .finally(() => {
        this.writes -= 1;
        this.onChange();
      });
    this.saving = done;
    return done;
  }

  /** @param {boolean} confirm */
  async send(confirm) {
    const { step, state } = this;
    const query = { name: this.name, seen: this.revision };
    try {
      if (confirm && state !== "confirmed") {
        const as = state === "predicted" ? "accepted" : "confirmed";
        this.revision = await edit("save", { ...query, as }, step.runs);
        this.first = step;
        this.opened = "confirmed";
      } else if (step !== this.saved) {
        // With every edit undone, a prediction is only a prediction again.
        this.revision = await (state === "draft"
          ? edit("save", { ...query, as: "draft" }, step.runs)
          : edit("discard", query));
      }
      this.saved = step;
      this.failed = false;
      withdraw("saving");
    } catch (error) {
      this.failed = true;
      this.offer(error, confirm);
    }
    return !this.failed;
  }

  /** Says why an edit was not saved, and what can be done. @param {unknown} error @param {boolean} confirm */
  offer(error, confirm) {
    const drop = () => {
      this.saved = this.step;
      this.reload?.();
    };
    const keep = async () => {
      const theirs = await request("mask", { name: this.name });
      this.revision = theirs.headers.get("Revision") ?? "";
      this.save(confirm);
    };
    const status = error instanceof Refusal ? error.status : 0;
    const cause = status
      ? words(error)
      : "Keep this tab open, and try again once the server is back.";
    withdraw("saving");
    notify(
      "saving",
      `Your edit is not saved. ${cause}`,
      status === 409
        ? { "Load the other tab's": drop, "Replace it with mine": keep }
        : { "Try again": () => this.save(confirm), ...(status ? { "Drop the edit": drop } : {}) },
    );
  }

  close() {
    for (const image of this.images) image.close();
    withdraw("saving");
  }
}
