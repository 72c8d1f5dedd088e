// Texts, with the words marked that speak for a tag. They come from the server in parts, each of which stays text.

import { ask, persistently } from "./api.js";
import { fill, h } from "./dom.js";
import { tagById } from "./state.js";

// Tiles are marked this many at a time, so that the first do not wait for the last.
const BATCH = 8;
const waiting = [];

const names = (ids) => ids.flatMap((id) => tagById(id)?.name ?? []).join(", ");

/** The nodes of a text. With `named`, a tag's name follows its strongest words. */
export const words = (parts, named = false) =>
  parts.map(({ text, tags, strongest }) =>
    tags.length
      ? h(
          "mark",
          {
            title: names(tags),
            class: strongest.length > 0 && "strongest",
            "data-tags": named && strongest.length > 0 && names(strongest),
          },
          text,
        )
      : text,
  );

const marked = async (texts, whole) =>
  (await persistently(() => ask("passages", { body: { texts, whole }, slow: true }))).texts;

/** One text in full, as {parts, learned}. `learned` are those of the ids in `tags` that the model knows. */
export const wholeText = async (key, tags) => (await marked([{ picture: key, tags }], true))[0];

/** A box in which a whole text scrolls. */
export const reader = (name, ...contents) =>
  h(
    "div",
    { class: "reader", tabindex: 0, role: "region", "aria-label": name },
    h("div", { class: "words", dir: "auto" }, contents),
  );

export const turnPage = (box, pages) => box?.scrollBy(0, 0.85 * pages * box.clientHeight);

/** Scrolls a `reader` to the strongest words of the next tag, or else of the first. */
export function showMarked(box) {
  const { top, bottom, height } = box.getBoundingClientRect();
  const marks = [...box.querySelectorAll(".strongest")];
  const next = marks.find((mark) => mark.getBoundingClientRect().bottom > bottom) ?? marks[0];
  if (next) box.scrollBy(0, next.getBoundingClientRect().top - top - height / 3);
}

async function markWaiting() {
  while (waiting.length) {
    const batch = waiting.slice(0, BATCH);
    const wanted = batch.filter(({ element }) => element.isConnected);
    const texts = wanted.map(({ picture, tags }) => ({ picture, tags }));
    // Without its marks, a tile still has the beginning of its text.
    const found = wanted.length ? await marked(texts, false).catch(() => []) : [];
    wanted.forEach(({ element, tags }, index) => {
      if (found[index]) fill(element, words(found[index].parts, tags.length > 1));
      element.ariaBusy = "false";
      element.dispatchEvent(new Event("load"));
    });
    waiting.splice(0, batch.length);
  }
}

/** The text of a tile. A long one is busy until it shows the passage that speaks most for `tags`. */
export function passage(text, tags) {
  const attributes = { class: "words", dir: "auto", title: text.name, "data-long": text.is_long };
  const element = h("span", attributes, words(text.parts));
  element.ariaBusy = String(text.is_long && tags.length > 0);
  if (tags.length && waiting.push({ element, picture: text.key, tags }) === 1) setTimeout(markWaiting);
  return element;
}
