// Saving and undoing, and the note at the foot of the page that says how each went.

import { ask, persistently } from "./api.js";
import { button, fill, h } from "./dom.js";
import { recall, remember } from "./memory.js";
import { refresh, state } from "./state.js";

const NOTE_MILLISECONDS = 5000;
const MOST_STEPS = 500;
const toast = document.getElementById("toast");
let timer;

export function hush() {
  clearTimeout(timer);
  fill(toast);
}

export function say(text) {
  hush();
  fill(toast, h("div", { class: "note" }, text));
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

/**
 * Makes a change, and gives its action once that is on disk. It fails only if the server has refused it.
 *
 * With no reply, nobody knows whether it was made. So it is sent again under one name, which the server obeys once.
 */
export async function change(path, body = {}) {
  const named = { ...body, request: crypto.randomUUID() };
  state.unconfirmed.set(named.request, performance.now());
  try {
    const { action } = await persistently(() => ask(path, { body: named }));
    hush();
    return action;
  } finally {
    state.unconfirmed.delete(named.request);
    refresh();
  }
}

// Each tab undoes its own steps.
const steps = () => recall("steps", []);

/** Makes a change that `undo` can take back. `step` is what that then gives; its `screen` names who may undo it. */
export async function save(path, body, step) {
  const action = await change(path, body).catch((failure) => {
    failure.message = `Not saved. ${failure.message}`;
    throw failure;
  });
  remember("steps", [...steps(), { ...step, action }].slice(-MOST_STEPS));
}

export const canUndo = (screen) => steps().some((step) => step.screen === screen);

/** Takes back this tab's latest step on a screen, and gives it; or undefined if there is none. A failure has it too. */
export async function undo(screen) {
  const step = steps().findLast((each) => each.screen === screen);
  if (!step) return undefined;
  const drop = () =>
    remember(
      "steps",
      steps().filter((each) => each.action !== step.action),
    );
  try {
    await change("undo", { action: step.action });
  } catch (failure) {
    if (failure.status < 500) drop(); // It would be refused again, and would block the steps before it.
    throw Object.assign(failure, { step, message: `Not undone. ${failure.message}` });
  }
  drop();
  return step;
}
