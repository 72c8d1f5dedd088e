// Review: a grid of pictures, answered for one tag. Their other tags stay unknown.

import { canUndo, oneAtATime, save, say, undo } from "./actions.js";
import { CONFLICT, get } from "./api.js";
import { answerButtons, Choice, paint } from "./choice.js";
import { button, count, empty, fill, h, heading, kbd, link, select } from "./dom.js";
import { go, state, tagById } from "./state.js";
import { enlarge, gridCursor, thumbnail } from "./tile.js";

// Nearly all of a picture, above the bar of buttons.
const IN_VIEW = { threshold: 0.9, rootMargin: "0px 0px -64px" };
const ORDERS = [
  ["likely", "Most likely first"],
  ["unsure", "Least sure first"],
];

export function mount(root, parameters) {
  const neediest = state.tags.reduce((least, tag) => (tag.yes < least.yes ? tag : least));
  const tag = tagById(parameters.get("tag")) ?? neediest;
  const order = parameters.get("order") ?? "likely";
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid" });
  const cursor = gridCursor(grid);
  const body = h("div");
  const tally = h("span", { class: "quiet" });
  let pictures = [];
  let choices = [];

  // A guess is saved only for a picture that has been on the screen. The others come again on the next page.
  const shown = new WeakSet();
  const watcher = new IntersectionObserver(onShown, IN_VIEW);
  const seen = () =>
    choices.filter((choice, index) => choice.answer || shown.has(grid.children[index].querySelector("img")));

  function onShown(changes) {
    for (const change of changes) if (change.intersectionRatio >= IN_VIEW.threshold) shown.add(change.target);
    repaint();
  }

  function repaint() {
    choices.forEach((choice, index) => paint(grid.children[index], choice));
    const having = (outcome) => seen().filter((choice) => choice.outcome === outcome).length;
    tally.textContent = `${having("yes")} yes, ${having("no")} no${having("unsure") ? `, ${having("unsure")} unsure` : ""}`;
    undoButton.disabled = !canUndo(screen);
  }

  function answer(index, given) {
    if (root.ariaBusy === "true") return;
    choices[index].answer = given ?? choices[index].flipped;
    repaint();
  }

  const tile = (picture, index) =>
    h(
      "figure",
      { class: "tile" },
      button([thumbnail(picture), h("span", { class: "belief" })], () => answer(index), { class: "picture" }),
      h(
        "figcaption",
        {},
        answerButtons(picture.name, (given) => answer(index, given)),
        button("⤢", () => enlarge(picture), {
          class: "plain",
          title: "Enlarge",
          "aria-label": `Enlarge ${picture.name}`,
        }),
      ),
    );

  /** With `step`, the page that was just undone comes back as it was left. */
  async function load(step) {
    ({ pictures } = await get("review", { tag: tag.id, order, pictures: step?.pictures.join(",") }));
    choices = pictures.map((picture) => new Choice(picture.key, tag.id, picture.entry));
    if (step) choices.forEach((choice, index) => (choice.answer = step.answers[index]));
    watcher.disconnect();
    fill(grid, pictures.map(tile));
    for (const image of grid.querySelectorAll("img")) image.addEventListener("load", () => watcher.observe(image));
    cursor.point(null);
    fill(
      body,
      pictures.length
        ? [grid, bar]
        : empty(
            `Every picture is answered for “${tag.name}”`,
            "Choose another tag, or see how the model is doing.",
            canUndo(screen) && button("Undo", takeBack),
            link("Progress", "progress", { class: "button primary" }),
          ),
    );
    repaint();
    scrollTo(0, 0);
  }

  const confirm = task(async () => {
    const marks = seen().map((choice) => choice.mark);
    const step = {
      screen,
      pictures: pictures.map((picture) => picture.key),
      answers: choices.map((choice) => choice.answer),
    };
    try {
      if (marks.length) await save("answers", { kind: "review", marks }, step);
    } catch (failure) {
      if (failure.status === CONFLICT) await load();
      throw failure;
    }
    if (marks.length) say(`✓ Saved ${count(marks.length, "answer")} for “${tag.name}”`);
    await load();
  });
  const takeBack = task(async () => {
    const step = await undo(screen);
    if (step) await load(step);
  });
  const answerAndMove = (given) =>
    cursor.at((index) => {
      answer(index, given);
      cursor.point(index + 1);
    });

  const screen = `review ${tag.id}`;
  const undoButton = button(["Undo", kbd("Z")], takeBack);
  const bar = h(
    "div",
    { class: "bar" },
    tally,
    h("div", { class: "commands" }, undoButton, button(["Confirm", kbd("↵")], confirm, { class: "primary" })),
  );
  fill(
    root,
    h(
      "div",
      { class: "top" },
      heading(
        `Which show “${tag.name}”?`,
        "Click a picture to flip it. Dashed ones are guesses; unmarked ones are saved as no. Other tags stay as they are.",
      ),
      h(
        "div",
        { class: "row" },
        select(
          "Tag",
          state.tags.map((each) => [each.id, each.name]),
          tag.id,
          (id) => go("review", { tag: id, order }),
        ),
        select("Order", ORDERS, order, (wanted) => go("review", { tag: tag.id, order: wanted })),
      ),
    ),
    body,
  );
  task(load)();
  return {
    keys: {
      ...cursor.keys,
      " ": cursor.at(answer),
      y: answerAndMove("yes"),
      n: answerAndMove("no"),
      u: answerAndMove("unsure"),
      e: cursor.at((index) => enlarge(pictures[index])),
      Enter: confirm,
      z: takeBack,
    },
    onFit: task(() => choices.every((choice) => choice.probability == null && !choice.answer) && load()),
  };
}
