// Tags: add, rename, describe, merge and remove. No answer is erased, so each can be taken back.

import { oneAtATime, say } from "./actions.js";
import { post } from "./api.js";
import { button, fill, h, heading, link, number, select } from "./dom.js";
import { parseTags } from "./start.js";
import { place, refresh, state } from "./state.js";

/** A form in a dialog. It stays open, with the reason, if `act` fails. */
function ask(title, contents, verb, act) {
  const problem = h("p", { class: "problem", role: "alert" });
  const onsubmit = (event) => {
    event.preventDefault();
    act().then(
      () => dialog.close(),
      (failure) => (problem.textContent = failure.message),
    );
  };
  const dialog = h(
    "dialog",
    { onclose: () => dialog.remove() },
    h(
      "form",
      { onsubmit },
      h("h2", {}, title),
      contents,
      problem,
      h(
        "div",
        { class: "commands" },
        button("Cancel", () => dialog.close()),
        h("button", { class: "primary" }, verb),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

export function mount(root) {
  const task = oneAtATime(root);

  async function change(path, body, note, action) {
    await post(path, body);
    await refresh();
    draw();
    say(`✓ ${note}`, action);
  }

  function edit(tag) {
    const name = h("input", { value: tag.name, required: true });
    const description = h("input", {
      value: tag.description,
      placeholder: state.uses_names ? "Helps the model: “the bird; heron”" : "A note to yourself",
    });
    ask(`Rename “${tag.name}”`, [field("Name", name), field("Description", description)], "Save", () =>
      change(`tags/${tag.id}`, { name: name.value, description: description.value }, "Saved"),
    );
  }

  function merge(tag) {
    const into = select(
      "Into",
      state.tags.filter((each) => each !== tag).map((each) => [each.id, each.name]),
    );
    const synonyms = h("input", { type: "checkbox" });
    const contents = [
      into,
      h(
        "p",
        { class: "quiet small" },
        "A picture gets the tag if it had either. It lacks the tag only if it was known to lack both.",
      ),
      h("label", { class: "tick" }, synonyms, "They mean the same, so a no to either is enough"),
    ];
    ask(`Merge “${tag.name}”`, contents, "Merge", () =>
      change(
        `tags/${tag.id}/merge`,
        { into: Number(into.querySelector("select").value), synonyms: synonyms.checked },
        "Merged",
      ),
    );
  }

  const remove = (tag) =>
    ask(
      `Remove “${tag.name}”?`,
      h("p", {}, "Its answers are kept, and you can bring it back from this screen."),
      "Remove",
      () => change(`tags/${tag.id}/remove`, {}, "Removed"),
    );

  const row = (tag) =>
    h(
      "li",
      { "data-tag": tag.name },
      h(
        "div",
        { class: "about" },
        h("b", {}, tag.name),
        tag.description && h("span", { class: "quiet" }, tag.description),
        h(
          "span",
          { class: "quiet small" },
          `${number(tag.yes)} yes · ${number(tag.no)} no · ${number(state.pictures - tag.yes - tag.no)} unknown`,
        ),
      ),
      h(
        "div",
        { class: "row" },
        link("Review", place("review", { tag: tag.id }), { class: "button" }),
        button("Rename", () => edit(tag)),
        button("Merge", () => merge(tag), { disabled: state.tags.length < 2 }),
        button("Remove", () => remove(tag)),
      ),
    );

  const removedRow = (tag) =>
    h(
      "li",
      {},
      h("span", { class: "about quiet" }, tag.name),
      button(
        "Bring back",
        task(() => change("undo", { action: tag.action }, `“${tag.name}” is back`)),
      ),
    );

  function draw() {
    const names = h("input", { placeholder: "New tags, with commas", "aria-label": "New tags", required: true });
    const add = task(() =>
      change("tags", { tags: parseTags(names.value) }, "Added. It is unknown on older pictures until you review it."),
    );
    const onsubmit = (event) => {
      event.preventDefault();
      add();
    };
    fill(
      root,
      heading("Tags", "A new tag starts as unknown on every picture, also on those that you have labelled."),
      h("form", { class: "row add", onsubmit }, names, h("button", { class: "primary" }, "Add")),
      h("ul", { class: "card rows" }, state.tags.map(row)),
      state.removed.length > 0 && [
        h("h2", {}, "Removed or merged"),
        h("ul", { class: "card rows" }, state.removed.map(removedRow)),
      ],
    );
  }

  draw();
}
