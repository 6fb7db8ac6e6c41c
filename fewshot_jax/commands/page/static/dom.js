/** Elements and notices. Users' names only ever go in as text. */

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [_type]
 */
export function $(id, _type) {
  return /** @type {T} */ (/** @type {unknown} */ (document.getElementById(id)));
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return /** @type {HTMLElementTagNameMap[K]} */ (element);
}

/** Leaves unchanged text alone, or a screen reader would repeat it. @param {Element} element @param {string} text */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} id @param {boolean} enabled */
export function enable(id, enabled) {
  $(id, HTMLButtonElement).disabled = !enabled;
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {unknown} error */
export function words(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @type {Map<string, HTMLElement>} */
const notices = new Map();

/**
 * Shows one message for each topic, until it is withdrawn. Without actions, it can be dismissed.
 * @param {string} topic
 * @param {string} text
 * @param {Record<string, () => unknown>} [actions]
 */
export function notify(topic, text, actions = { Dismiss: () => withdraw(topic) }) {
  if (notices.get(topic)?.firstChild?.textContent === text) return;
  withdraw(topic);
  const buttons = Object.entries(actions).map(([label, onclick]) =>
    make("button", { onclick }, label),
  );
  const notice = make("div", { className: "notice" }, make("span", {}, text), ...buttons);
  notices.set(topic, notice);
  $("notices").append(notice);
}

/** @param {string} topic */
export function withdraw(topic) {
  notices.get(topic)?.remove();
  notices.delete(topic);
}
