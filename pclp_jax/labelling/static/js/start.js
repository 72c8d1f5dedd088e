// The first screen of a folder that has no tags yet.

import { get, pictureAddress } from "./api.js";
import { count, fill, h, link } from "./dom.js";
import { newTags } from "./new_tags.js";
import { go, hasTexts, noun, state } from "./state.js";
import { words } from "./text.js";

const GLIMPSED_TEXTS = 3;
const [placeholder, described] = hasTexts
  ? ["refund, delivery, login", "login: passwords and accounts"]
  : ["dog, beach, sunset", "crane: the bird"];

const glimpse = ({ key, parts }) =>
  hasTexts
    ? h("p", { class: "words", dir: "auto" }, words(parts))
    : h("img", { src: pictureAddress(key, "small"), alt: "", onerror: (event) => event.target.remove() });

export function mount(root) {
  const names = h("textarea", { id: "names", rows: 4, placeholder });
  const glimpses = h("div", { class: "glimpses" });
  const { feedback, onsubmit } = newTags(names, () => go("label"));
  const hint = state.uses_names
    ? `The model guesses from the names alone, so plain words work best. To say more, describe a tag: “${described}”.`
    : "The model starts guessing after your first few answers.";

  fill(
    root,
    glimpses,
    h("h1", {}, `What should these ${noun}s be tagged with?`),
    h(
      "p",
      { class: "quiet" },
      `There ${state.pictures === 1 ? "is" : "are"} ${count(state.pictures, noun)} in ${state.folder}. `,
      "You label a few of them, and a model learns to tag the rest.",
    ),
    h(
      "form",
      { onsubmit },
      h("label", { for: "names" }, "Tags, with commas or one on each line"),
      names,
      feedback,
      h("p", { class: "quiet small" }, `${hint} You can add, rename and merge tags later.`),
      h(
        "div",
        { class: "row" },
        h("button", { class: "primary" }, "Start labelling"),
        state.removed.length > 0 && link("Bring back a removed tag", "tags"),
      ),
    ),
  );
  names.focus({ preventScroll: true });
  get("glimpses").then(({ pictures }) =>
    fill(glimpses, pictures.slice(0, hasTexts ? GLIMPSED_TEXTS : undefined).map(glimpse)),
  );
}
