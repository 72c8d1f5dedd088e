// Tags: add, rename, describe, merge and remove. No answer is erased, so each can be taken back.

import { change, oneAtATime, say } from "./actions.js";
import { CONFLICT, get } from "./api.js";
import { button, changes, count, fill, h, heading, link, number, select, stepButton } from "./dom.js";
import { keepingFocus, openDialog } from "./keyboard.js";
import { newTags } from "./new_tags.js";
import { noun, place, refresh, state, tagById } from "./state.js";

const RULES = [
  ["same", "They mean the same, so a no to either is a no"],
  ["either", "They differ, so it is a no only where both are"],
];

/** A form in a dialog. It stays open, with the reason, if `act` fails. */
function form(title, contents, verb, act) {
  const problem = h("p", { class: "problem", role: "alert" });
  const submit = h("button", { class: "primary" }, verb);
  openDialog({ "aria-label": title }, (close) => {
    const onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = true;
      await act().then(close, (failure) => (problem.textContent = failure.message));
      submit.disabled = false;
    };
    const commands = h("div", { class: "commands" }, button("Cancel", close), submit);
    return h("form", { onsubmit }, h("h2", {}, title), contents, problem, commands);
  });
}

const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

async function changeTag(path, body, note) {
  await change(path, body);
  await refresh();
  say(`✓ ${note}`);
}

function edit(tag) {
  const name = h("input", { value: tag.name, required: true });
  const description = h("input", {
    value: tag.description,
    placeholder: state.uses_names ? "Helps the model: “the bird; heron”" : "A note to yourself",
  });
  let shown = tag;
  form(`Rename “${tag.name}”`, [field("Name", name), field("Description", description)], "Save", async () => {
    const body = { name: name.value, description: description.value, was: [shown.name, shown.description] };
    await changeTag(`tags/${tag.id}`, body, "Saved").catch(async (failure) => {
      await refresh();
      if (failure.status === CONFLICT) shown = tagById(tag.id) ?? shown; // The message has now shown it.
      throw failure;
    });
  });
}

/** The letters of a name, and its pairs of letters. */
function pieces(name) {
  const letters = [...name.toLowerCase()];
  return new Set([...letters, ...letters.slice(1).map((letter, index) => letters[index] + letter)]);
}

/** Of some [id, name] pairs, the id whose name is most like `name`, as that of a misspelt tag is. */
function mostAlike(name, others) {
  const own = pieces(name);
  const likeness = ([, other]) =>
    [...pieces(other)].filter((piece) => own.has(piece)).length / (own.size + pieces(other).size);
  return others.reduce((best, other) => (likeness(other) > likeness(best) ? other : best))[0];
}

function merge(tag) {
  const others = state.tags.filter((each) => each.id !== tag.id).map((each) => [each.id, each.name]);
  const into = select("Into", others, mostAlike(tag.name, others), preview);
  const target = () => Number(into.querySelector("select").value);
  const rules = RULES.map(([rule, text], index) => ({
    rule,
    text,
    input: h("input", { type: "radio", name: "rule", checked: !index }),
    outcome: h("span", { class: "quiet small" }),
  }));

  async function preview() {
    const asked = target();
    for (const { outcome } of rules) outcome.textContent = "…";
    const counts = await get(`tags/${tag.id}/merge`, { into: asked }).catch(() => null);
    if (!counts || asked !== target()) return;
    for (const { rule, outcome } of rules) {
      const { yes, no, lost } = counts[rule];
      const cost = lost ? `${count(lost, noun)} with a no would become unknown` : "nothing is lost";
      outcome.textContent = `${number(yes)} yes and ${number(no)} no; ${cost}.`;
    }
  }

  const contents = [
    into,
    h("p", { class: "quiet small" }, `A ${noun} gets the tag if it had either.`),
    rules.map(({ input, text, outcome }) =>
      h("label", { class: "tick" }, input, h("span", { class: "about" }, text, outcome)),
    ),
  ];
  form(`Merge “${tag.name}”`, contents, "Merge", () =>
    changeTag(
      `tags/${tag.id}/merge`,
      { into: target(), rule: rules.find(({ input }) => input.checked).rule },
      "Merged",
    ),
  );
  preview();
}

const remove = (tag) =>
  form(
    `Remove “${tag.name}”?`,
    h("p", {}, "Its answers are kept, and you can bring it back from this screen."),
    "Remove",
    () => changeTag(`tags/${tag.id}/remove`, {}, "Removed"),
  );

function row(tag) {
  const counts = `${number(tag.yes)} yes · ${number(tag.no)} no · ${number(state.pictures - tag.yes - tag.no)} unknown`;
  const doubts = [!tag.checked && "Not checked", tag.needs_noes && "Needs some noes"].filter(Boolean);
  const control = (text, act, attributes) =>
    button(text, () => act(tag), { "data-focus": `${text} ${tag.id}`, ...attributes });
  return h(
    "li",
    { "data-tag": tag.name },
    h(
      "div",
      { class: "about" },
      h("b", {}, tag.name),
      tag.description && h("span", { class: "quiet" }, tag.description),
      h("span", { class: "quiet small" }, counts),
      doubts.length > 0 && h("span", { class: "doubt small" }, doubts.join(" · ")),
    ),
    h(
      "div",
      { class: "row" },
      link("Review", place("review", { tag: tag.id }), { class: "button", "data-focus": `Review ${tag.id}` }),
      control("Rename", edit),
      control("Merge", merge, { disabled: state.tags.length < 2 }),
      control("Remove", remove),
    ),
  );
}

export function mount(root) {
  const task = oneAtATime(root);
  const lists = h("div", { class: "lists" });
  const tagsChanged = changes();
  const names = h("input", { placeholder: "New tags, with commas", "aria-label": "New tags" });
  const adding = newTags(names, () => say(`✓ Added. It is unknown on older ${noun}s until you review it.`));

  const removedRow = (tag) =>
    h(
      "li",
      {},
      h("span", { class: "about quiet" }, tag.name),
      stepButton(
        "Bring back",
        task(() => changeTag("undo", { action: tag.action }, `“${tag.name}” is back`)),
      ),
    );

  function draw() {
    // A dialog gives the focus back to its button, so that has to stay until then.
    if (document.querySelector("dialog[open]") || !tagsChanged(state.tags, state.removed)) return;
    keepingFocus(() =>
      fill(
        lists,
        h("ul", { class: "card rows" }, state.tags.map(row)),
        state.removed.length > 0 && [
          h("h2", {}, "Removed or merged"),
          h("ul", { class: "card rows" }, state.removed.map(removedRow)),
        ],
      ),
    );
  }

  fill(
    root,
    heading("Tags", `A new tag starts as unknown on every ${noun}, also on those that you have labelled.`),
    h(
      "form",
      { class: "add", onsubmit: adding.onsubmit },
      h("div", { class: "row" }, names, h("button", { class: "primary" }, "Add")),
      adding.feedback,
    ),
    lists,
  );
  draw();
  addEventListener("close", draw, true);
  return { followsTags: true, onState: draw, onLeave: () => removeEventListener("close", draw, true) };
}
