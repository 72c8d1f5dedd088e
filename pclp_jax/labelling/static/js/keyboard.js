// The keyboard: handing keys to the screen, the list of them, and keeping the focus.

import { button, fill, h } from "./dom.js";

const DOUBLE_PRESS_MILLISECONDS = 300;
const EVERYWHERE = [
  ["Tab", "Go to the next control"],
  ["Esc", "Leave a field or a dialog"],
  ["?", "Show this list"],
];

let usesKeyboard = false;
addEventListener("keydown", () => (usesKeyboard = true), true);
addEventListener("pointerdown", () => (usesKeyboard = false), true);
// A click does not leave the focus on a control, so Enter goes on meaning "save".
addEventListener("click", (event) => event.detail && event.target.closest("a, button")?.blur(), true);

/** Whether a key would now go to a text field or a dialog. */
export const isTyping = () =>
  Boolean(document.querySelector("dialog[open], :is(input:not([type=checkbox]), textarea):focus"));

/** Calls `draw`, and gives the focus back to the control with the same `data-focus`, if the keyboard had put it there. */
export function keepingFocus(draw) {
  const name = usesKeyboard && document.activeElement?.dataset.focus;
  draw();
  if (name) document.querySelector(`[data-focus="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });
}

/** Opens a dialog, which is removed when it closes. `contents(close)` gives what is in it. */
export function openDialog(attributes, contents) {
  const dialog = h("dialog", { ...attributes, onclose: () => dialog.remove() });
  document.body.append(
    fill(
      dialog,
      contents(() => dialog.close()),
    ),
  );
  dialog.showModal();
  return dialog;
}

/** Shows a screen's [keys, meaning] pairs, and those that hold everywhere. */
export function showKeys(title, shortcuts = []) {
  const rows = [...shortcuts, ...EVERYWHERE].map(([keys, meaning]) => [
    h(
      "dt",
      {},
      keys.split(" ").map((key) => h("kbd", {}, key)),
    ),
    h("dd", {}, meaning),
  ]);
  openDialog({ class: "keys", "aria-label": "Keys" }, (close) => [
    h("div", { class: "title" }, h("h2", {}, title), button("Close", close)),
    h("dl", {}, rows),
  ]);
}

/** Calls the handler that `keys()` has for each key that is pressed, unless a control or a dialog wants that key. */
export function listenToKeys(keys) {
  let last = { name: null, time: 0 };
  addEventListener("keydown", (event) => {
    const name = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (document.querySelector("dialog[open]")) return;
    if (name === "Escape") return event.target.blur?.();
    const handler = keys()[name];
    const isUndo = name === "z" && !event.shiftKey;
    // Some layouts need AltGr for a question mark or a slash, which Windows reports as Ctrl and Alt.
    const isChord =
      !event.getModifierState("AltGraph") && (event.altKey || ((event.ctrlKey || event.metaKey) && !isUndo));
    if (!handler || isChord || event.target.closest("input:not([type=checkbox]), textarea, select")) return;
    // Enter and the space bar keep their usual meaning on a control that was reached with Tab.
    if (["Enter", " "].includes(name) && event.target.closest("a, button, input, summary")) return;
    event.preventDefault();
    // A key that is held down or struck twice must not confirm pictures that nobody has seen.
    const isDouble = name === "Enter" && last.name === name && event.timeStamp - last.time < DOUBLE_PRESS_MILLISECONDS;
    if (isDouble || (event.repeat && !/^(Arrow|Page)/.test(name))) return;
    last = { name, time: event.timeStamp };
    handler();
  });
}
