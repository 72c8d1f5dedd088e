// The form in which tags are typed, on the screens Start and Tags.

import { change } from "./actions.js";
import { fill, h } from "./dom.js";
import { keepText } from "./memory.js";
import { refresh } from "./state.js";

const DESCRIBED = /:\s|：/;

/** Names between commas or on lines of their own. After "name: ", a description runs up to the next such name. */
export function parseTags(text) {
  const entries = text.split("\n").flatMap((line) => {
    const found = [];
    // Each piece keeps the comma before it, which a description needs.
    for (const piece of line.split(/(?=[,;，、])/)) {
      if (found.length && DESCRIBED.test(found.at(-1)) && !DESCRIBED.test(piece)) found.push(found.pop() + piece);
      else found.push(piece.replace(/^[,;，、]/, ""));
    }
    return found;
  });
  return entries
    .filter((entry) => entry.trim())
    .map((entry) => {
      const [name, ...description] = entry.split(DESCRIBED);
      return { name: name.trim().replace(/:$/, ""), description: description.join(": ").trim() };
    });
}

/**
 * Makes a text field add the tags in it. `feedback` belongs beside it, and shows how the text is read or what is wrong
 * with it. `onsubmit` is the form's handler, and calls `onAdded` once the tags are saved.
 */
export function newTags(field, onAdded) {
  const text = keepText(field, "new tags");
  const preview = h("div", { class: "row preview" });
  const problem = h("p", { class: "problem", role: "alert", id: "tags-problem" });
  let isSaving = false;

  function draw(message = "") {
    const chips = parseTags(field.value).map(({ name, description }) =>
      h("span", { class: "chip plain" }, h("b", {}, name), description && `: ${description}`),
    );
    fill(preview, chips);
    problem.textContent = message;
    field.ariaInvalid = String(Boolean(message));
  }

  async function onsubmit(event) {
    event.preventDefault();
    const tags = parseTags(field.value);
    if (!tags.length) return draw("Name at least one tag.");
    if (isSaving) return;
    field.readOnly = isSaving = true;
    try {
      await change("tags", { tags });
      text.forget();
      draw();
      await refresh();
      onAdded();
    } catch (failure) {
      draw(failure.message);
    } finally {
      field.readOnly = isSaving = false;
    }
  }

  field.setAttribute("aria-describedby", problem.id);
  field.addEventListener("input", () => draw());
  draw();
  return { feedback: [problem, preview], onsubmit };
}
