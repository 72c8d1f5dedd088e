// What the server last said of the whole project: its tags, its counts, and how the features and the model stand.

import { ask } from "./api.js";

/**
 * Filled by `refresh`. `offline` is the failure of its last attempt, or null. `waitingSince` is when the oldest attempt
 * that still has no answer began. `unconfirmed` has the same time for each change that has none, by its name.
 */
export const state = { tags: null, offline: null, waitingSince: null, unconfirmed: new Map() };

/** What one example is called: "picture" or "text". In the scripts and the API, either is a `picture`. */
export const { noun } = document.documentElement.dataset;
export const hasTexts = noun === "text";

const listeners = new Set();
let asked = 0;
let applied = 0;

export const onChange = (listener) => listeners.add(listener);

export async function refresh() {
  const turn = ++asked;
  state.waitingSince ??= performance.now();
  const news = await ask("state").then(
    (answer) => ({ ...answer, offline: null }),
    (failure) => ({ offline: failure }),
  );
  // A slow answer must not replace a newer one.
  if (turn < applied) return;
  applied = turn;
  Object.assign(state, news, { waitingSince: null });
  for (const listener of listeners) listener();
}

export const tagById = (id) => state.tags.find((tag) => tag.id === Number(id));

/** The address of a screen, such as "review", with the parameters that it reads. */
export const place = (screen, parameters) => (parameters ? `${screen}?${new URLSearchParams(parameters)}` : screen);

export function go(screen, parameters) {
  location.hash = place(screen, parameters);
}
