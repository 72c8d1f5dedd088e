// Saving and undoing, and the note at the foot of the page that says how each went.

import { post } from "./api.js";
import { button, fill, h } from "./dom.js";
import { refresh } from "./state.js";

const NOTE_MILLISECONDS = 5000;
const toast = document.getElementById("toast");
// Each tab undoes its own steps, and still can after a reload.
const stackName = `undo ${location.search}`;
const steps = JSON.parse(sessionStorage.getItem(stackName) ?? "[]");
let timer;

export function hush() {
  clearTimeout(timer);
  fill(toast);
}

export function say(text, action) {
  hush();
  fill(toast, h("div", { class: "note" }, text, action));
  timer = setTimeout(hush, NOTE_MILLISECONDS);
}

/** A failure stays until it is dismissed, or until something succeeds. */
export function complain(text) {
  hush();
  fill(toast, h("div", { class: "note failed" }, text, button("Dismiss", hush)));
}

/** Wraps a screen's tasks so that one runs at a time, and a failure is shown. A key pressed meanwhile does nothing. */
export function oneAtATime(root) {
  return (task) =>
    async (...values) => {
      if (root.ariaBusy === "true") return;
      root.ariaBusy = "true";
      try {
        await task(...values);
      } catch (failure) {
        complain(failure.message);
      } finally {
        root.ariaBusy = "false";
      }
    };
}

/** Resolves once the change is on disk. `step` is what `undo` later gives back; its `screen` names who may undo it. */
export async function save(path, body, step) {
  const { action } = await post(path, body).catch((failure) => {
    failure.message = `Not saved. ${failure.message}`;
    throw failure;
  });
  hush();
  steps.push({ ...step, action });
  sessionStorage.setItem(stackName, JSON.stringify(steps));
  refresh();
}

export const canUndo = (screen) => steps.some((step) => step.screen === screen);

/** Takes back this tab's latest step on a screen, and gives it; or undefined if there is none. */
export async function undo(screen) {
  const step = steps.findLast((each) => each.screen === screen);
  if (!step) return undefined;
  await post("undo", { action: step.action });
  steps.splice(steps.indexOf(step), 1);
  sessionStorage.setItem(stackName, JSON.stringify(steps));
  hush();
  refresh();
  return step;
}
