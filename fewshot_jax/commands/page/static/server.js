/** Requests, and the page's copy of what the server knows. */

import { notify, withdraw, words } from "./dom.js";

/**
 * @typedef {"unlabelled" | "predicted" | "draft" | "confirmed" | "unreadable"} State
 * @typedef {{name: string, state: State, fault: string | null, revision: string, classes: number[],
 *   uncertainty: number | null, task: string | null, confirmed: boolean}} Entry
 * @typedef {{id: number, name: string, colour: string}} Class
 * @typedef {{phase: string, paused: boolean, fault: string, task: string, examples: number,
 *   done: number, total: number, scores: [number, number][],
 *   score: {iou: number, classes: Record<string, number>, outlier: string | null} | null}} Model
 */

/** @type {Record<State, string>} */
export const STATES = {
  predicted: "Predicted",
  draft: "Draft",
  confirmed: "Confirmed",
  unlabelled: "Unlabelled",
  unreadable: "Unreadable",
};
const POLL = 500; // Milliseconds.

export const known = {
  cursor: "",
  title: "",
  training: "",
  online: true,
  clicksLoaded: false,
  exported: 0,
  /** @type {Map<string, Entry>} */
  pictures: new Map(),
  /** @type {Class[]} */
  classes: [],
  /** @type {Model | null} */
  model: null,
  /** @type {string[]} The pictures to predict first. */
  screen: [],
};

export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} action @param {Record<string, string>} [query] */
export function address(action, query) {
  return `api/${action}?${new URLSearchParams(query)}`;
}

/** @param {string} action @param {Record<string, string>} [query] @param {RequestInit} [options] */
export async function request(action, query, options) {
  const response = await fetch(address(action, query), options).catch(() => {
    throw new Refusal("The server has stopped. Run the same fewshot label command again.", 0);
  });
  if (!response.ok) throw new Refusal(await response.text(), response.status);
  return response;
}

/** @param {string} action @param {Record<string, string>} [query] @param {object} [body] */
export function post(action, query, body) {
  const sent = body instanceof Uint32Array ? new Blob([body.slice()]) : JSON.stringify(body);
  return request(action, query, { method: "POST", body: sent });
}

/** @type {(() => void)[]} */
const listeners = [];
let edits = 0;

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

export function changed() {
  for (const listener of listeners) listener();
}

/**
 * Changes a picture's mask, and returns its new revision.
 * @param {string} action @param {Record<string, string>} query @param {Uint32Array} [runs]
 * @returns {Promise<string>}
 */
export async function edit(action, query, runs) {
  const { revision, entry } = await (await post(action, query, runs)).json();
  edits += 1;
  known.pictures.set(entry.name, entry);
  changed();
  return revision;
}

/** @param {Partial<Class>[]} classes */
export async function setClasses(classes) {
  known.classes = await (await post("classes", {}, { classes, seen: known.classes })).json();
  edits += 1;
  changed();
}

/** Keeps `known` up to date, for as long as the page is open. */
export async function follow() {
  for (;;) {
    try {
      const before = edits;
      const asked = { cursor: known.cursor, screen: known.screen };
      const { pictures, ...rest } = await (await post("sync", {}, asked)).json();
      if (edits !== before) continue; // The answer may be older than that edit.
      if (boot(rest.cursor) !== boot(known.cursor)) known.pictures.clear();
      for (const entry of pictures) known.pictures.set(entry.name, entry);
      Object.assign(known, rest, { online: true });
      withdraw("server");
    } catch (error) {
      known.online = false;
      notify("server", `${words(error)} What was saved is safe.`, {});
    }
    changed();
    await new Promise((resolve) => setTimeout(resolve, POLL));
  }
}

/** Tells one run of the server from the next. */
export function boot(cursor = known.cursor) {
  return cursor.split(":")[0];
}

/** Whether a picture lacks the prediction of the latest task. @param {Entry} [entry] */
export function isDue(entry) {
  return entry?.state === "unlabelled" || ![null, known.model?.task].includes(entry?.task);
}

/** @param {(entry: Entry) => boolean} test */
export function count(test) {
  let total = 0;
  for (const entry of known.pictures.values()) if (test(entry)) total += 1;
  return total;
}
