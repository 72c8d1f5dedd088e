// Review: a grid of pictures, answered for one tag. Their other tags stay unknown.

import { canUndo, oneAtATime, save, say, undo } from "./actions.js";
import { CONFLICT, get } from "./api.js";
import { answerButtons, Choice, differences, paint, reportOvertaken, Ticks } from "./choice.js";
import { button, changes, count, empty, fill, h, heading, kbd, link, select, stepButton } from "./dom.js";
import { recall, remember } from "./memory.js";
import { go, hasTexts, noun, place, refresh, state, tagById } from "./state.js";
import { gridCursor, isOnScreen, thumbnail, watchScreen } from "./tile.js";
import { enlarge } from "./viewer.js";

const ORDERS = [
  ["likely", "Most likely first"],
  ["unsure", "Least sure first"],
  ["random", "A fair sample"],
];
export const SHORTCUTS = [
  ["← → ↑ ↓", `Move among the ${noun}s`],
  ["Space", `Flip the ${noun} that you are on`],
  ["Y N U", "Answer yes, no or unsure, and move on"],
  ["E", `Enlarge the ${noun}`],
  ["W", "Why this tag? Show its evidence"],
  ["/", "Choose another tag"],
  ["Enter", `Confirm the ${noun}s that you have seen`],
  ["Z", "Undo"],
];

const ticks = new Ticks("review");
// That a tag is not checked is said once, above the grid, and not over every picture.
const badge = (choice) => choice.note.replace(/(, )?not checked/, "");

export function mount(root, parameters) {
  const last = recall("review", {});
  const neediest = state.tags.reduce((least, tag) => (tag.yes < least.yes ? tag : least));
  const tag = tagById(parameters.get("tag")) ?? tagById(last.tag) ?? neediest;
  const usual = tag.needs_noes ? "random" : "likely";
  const asked = parameters.get("order") ?? (parameters.has("tag") || last.tag !== tag.id ? usual : last.order);
  const order = ORDERS.some(([name]) => name === asked) ? asked : usual;
  const screen = `review ${tag.id}`;
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid" });
  const cursor = gridCursor(grid);
  const [notice, body, tally] = [h("div", { role: "status" }), h("div"), h("span", { class: "quiet" })];
  const noticeChanged = changes();
  let pictures = [];
  let choices = [];
  let isBehind = false;
  let isSaved = false;

  // A guess is saved only for a picture that has been on the screen. The others come again on the next page.
  const shown = new WeakSet();
  const isOpen = (choice, index) => choice.saved === null && shown.has(grid.children[index]);
  const toSave = () => choices.filter((choice, index) => choice.isTicked || isOpen(choice, index));

  function repaint() {
    for (const tile of grid.children) if (isOnScreen(tile)) shown.add(tile);
    choices.forEach((choice, index) => paint(grid.children[index], choice, badge(choice)));
    const having = (outcome) => toSave().filter((choice) => choice.outcome === outcome).length;
    tally.textContent = `${having("yes")} yes, ${having("no")} no${having("unsure") ? `, ${having("unsure")} unsure` : ""}`;
    undoButton.disabled = !canUndo(screen);
  }

  function drawNotice() {
    const needsNoes = tagById(tag.id)?.needs_noes;
    const hasGuesses = choices.some((choice) => choice.guess !== null);
    const isUnchecked = hasGuesses && choices.every((choice) => choice.probability === null);
    const isUnranked = choices.length > 0 && !hasGuesses && !isBehind;
    if (!noticeChanged(needsNoes, isBehind, isUnchecked, isUnranked)) return;
    const text = `“${tag.name}” needs some noes: its answers do not yet show what ${noun}s without it look like.`;
    const fairSample = link("Answer a fair sample", place("review", { tag: tag.id, order: "random" }));
    const reorder = task(() => load(tickedPictures()));
    fill(
      notice,
      isUnchecked && h("p", { class: "doubt" }, "This tag is not checked, so its guesses have no percentage."),
      isUnranked && h("p", { class: "quiet" }, "The model has no guesses for this tag yet."),
      needsNoes &&
        h("p", { class: "notice" }, text, " ", order === "random" ? "These are drawn at random." : fairSample),
      isBehind && h("p", { class: "notice" }, "The model has guesses for this tag now. ", button("Show them", reorder)),
    );
  }

  function answer(index, given) {
    if (root.ariaBusy === "true") return;
    choices[index].give(given);
    repaint();
  }

  const tile = (picture, index) =>
    h(
      "figure",
      { class: "tile" },
      button([thumbnail(picture, [tag.id]), h("span", { class: "belief" })], () => answer(index), { class: "picture" }),
      h(
        "figcaption",
        {},
        answerButtons(picture.name, (given) => answer(index, given)),
        button("⤢", () => enlarge(picture, hasTexts ? tag.id : ""), {
          class: "plain",
          title: "Enlarge",
          "aria-label": `Enlarge ${picture.name}`,
        }),
      ),
    );

  const nameOf = (choice) => pictures.find((picture) => picture.key === choice.picture).name;
  const keysOnPage = () => pictures.map((picture) => picture.key);
  const tickedPictures = () => ticks.all.filter((tick) => tick.tag === tag.id).map((tick) => tick.picture);

  /** Shows a page that begins with the pictures `first`, scrolled to `top`. */
  async function load(first = [], top = 0) {
    const page = await get("review", { tag: tag.id, order, first: first.join(",") });
    if (!root.isConnected) return;
    pictures = page.pictures;
    choices = pictures.map((picture) => new Choice(picture.key, tag.id, picture.entry, ticks));
    isBehind = isSaved = false;
    cursor.point(null);
    fill(grid, pictures.map(tile));
    fill(
      body,
      pictures.length
        ? [grid, bar]
        : empty(
            `No ${noun} is left to answer for “${tag.name}”`,
            "Choose another tag, or see how the model is doing.",
            canUndo(screen) && button("Undo", takeBack),
            link("Progress", "progress", { class: "button primary" }),
          ),
    );
    reportOvertaken(choices, nameOf);
    drawNotice();
    scrollTo(0, top);
    repaint();
  }

  const confirm = task(async () => {
    const saving = toSave();
    if (!saving.length) return choices.every((choice) => choice.saved) && load();
    const ticked = saving.filter((choice) => choice.isTicked).map((choice) => choice.tick);
    try {
      const marks = saving.map((choice) => choice.mark);
      await save("answers", { kind: "review", marks }, { screen, pictures: keysOnPage(), ticked });
    } catch (failure) {
      if (failure.status === CONFLICT && tagById(tag.id)) {
        await load(keysOnPage(), scrollY);
        failure.message += differences(saving, choices, nameOf);
      }
      throw failure;
    }
    ticks.replace(saving);
    isSaved = true;
    await refresh();
    const hasOnlyYeses = tagById(tag.id)?.yes > 0 && tagById(tag.id).no === 0;
    if (hasOnlyYeses && order !== "random" && root.isConnected) return go("review", { tag: tag.id, order: "random" });
    say(`✓ Saved ${count(saving.length, "answer")} for “${tag.name}”`);
    await load();
  });
  const takeBack = task(async () => {
    const step = await undo(screen).catch(async (failure) => {
      if (failure.status === CONFLICT) await load(failure.step.pictures);
      throw failure;
    });
    if (!step) return;
    ticks.put(...step.ticked);
    await load([...step.pictures, ...tickedPictures()]);
  });
  const answerAndMove = (given) =>
    cursor.at((index) => {
      answer(index, given);
      cursor.point(index + 1);
    });

  const undoButton = stepButton(["Undo", kbd("Z")], takeBack);
  const bar = h(
    "div",
    { class: "bar" },
    tally,
    h("div", { class: "commands" }, undoButton, stepButton(["Confirm", kbd("↵")], confirm, { class: "primary" })),
  );
  const tagField = select(
    "Tag",
    state.tags.map((each) => [each.id, each.name]),
    tag.id,
    (id) => go("review", order === "random" ? { tag: id } : { tag: id, order }),
  );
  fill(
    root,
    h(
      "div",
      { class: "top" },
      heading(
        `Which ${hasTexts ? "are about" : "show"} “${tag.name}”?`,
        `Click a ${noun} to flip it. Dashed ones are guesses; unmarked ones are saved as no. Other tags stay as they are.`,
      ),
      h(
        "div",
        { class: "row" },
        tagField,
        select("Order", ORDERS, order, (wanted) => go("review", { tag: tag.id, order: wanted })),
      ),
    ),
    notice,
    body,
  );
  const stopWatching = watchScreen(grid, repaint);
  const left = recall(`${screen} ${order}`, { pictures: [], top: 0 });
  task(() => load([...left.pictures, ...tickedPictures()], left.top))();
  return {
    keys: {
      ...cursor.keys,
      " ": cursor.at(answer),
      y: answerAndMove("yes"),
      n: answerAndMove("no"),
      u: answerAndMove("unsure"),
      e: cursor.at((index) => enlarge(pictures[index])),
      w: cursor.at((index) => enlarge(pictures[index], tag.id)),
      "/": () => tagField.querySelector("select").focus(),
      Enter: confirm,
      z: takeBack,
    },
    onState: drawNotice,
    // The pictures do not change under a person's eyes.
    onFit: async () => {
      if (order === "random" || !pictures.length || choices.some((choice) => choice.guess !== null)) return;
      const page = await get("review", { tag: tag.id, order }).catch(() => ({ pictures: [] }));
      isBehind = page.pictures.some((picture) => picture.entry.guess !== null);
      drawNotice();
    },
    onLeave() {
      stopWatching();
      // Only one page of a tag is kept, since answers on another would put it out of date.
      for (const [name] of ORDERS)
        remember(`${screen} ${name}`, name === order && !isSaved ? { pictures: keysOnPage(), top: scrollY } : null);
      remember("review", { tag: tag.id, order });
    },
  };
}
