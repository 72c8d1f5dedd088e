// What the server last said of the whole project: its tags, its counts, and how the features and the model stand.

import { get } from "./api.js";

/** Filled by `refresh`. `offline` is why the last attempt failed, or null. */
export const state = { tags: null, offline: null };

const listeners = new Set();
let asked = 0;
let applied = 0;

export const onChange = (listener) => listeners.add(listener);

export async function refresh() {
  const turn = ++asked;
  const news = await get("state").then(
    (answer) => ({ ...answer, offline: null }),
    (failure) => ({ offline: failure.message }),
  );
  // A slow answer must not replace a newer one.
  if (turn < applied) return;
  applied = turn;
  Object.assign(state, news);
  for (const listener of listeners) listener();
}

export const tagById = (id) => state.tags.find((tag) => tag.id === Number(id));

/** Goes to a screen, such as "review", with the parameters that it reads. */
export const place = (screen, parameters) => (parameters ? `${screen}?${new URLSearchParams(parameters)}` : screen);

export function go(screen, parameters) {
  location.hash = place(screen, parameters);
}
