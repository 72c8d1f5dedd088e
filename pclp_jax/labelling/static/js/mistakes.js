// Mistakes: labels that the model disputes. Each is corrected or kept, and either way is not listed again.

import { canUndo, oneAtATime, save, undo } from "./actions.js";
import { CONFLICT, get } from "./api.js";
import { button, count, empty, fill, h, heading, kbd, link, percent, stepButton } from "./dom.js";
import { recall, remember } from "./memory.js";
import { noun, state, tagById } from "./state.js";
import { gridCursor, isOnScreen, thumbnail, watchScreen } from "./tile.js";
import { enlarge } from "./viewer.js";

export const SHORTCUTS = [
  ["← → ↑ ↓", `Move among the ${noun}s`],
  ["Y N U", "It has the tag, it has not, or you are unsure"],
  ["E", `Enlarge the ${noun}`],
  ["W", "Why this tag? Show its evidence"],
  ["Enter", "Add the missing tags that are on the screen"],
  ["Z", "Undo"],
];

const identity = (mistake) => `${mistake.key} ${mistake.tag}`;
// `now` is undefined while a card is open, and then the answer: 1, 0, or null for unsure.
const isOpen = (mistake) => mistake.now === undefined;

const isMissing = (mistake) => isOpen(mistake) && !mistake.value;

function verdict({ value, now, elsewhere }) {
  const word = { 1: "yes", 0: "no", null: "unsure" }[now];
  if (elsewhere) return `Another tab says ${word}`;
  if (now === null) return "✓ Unsure";
  return now === value ? "✓ Kept" : now ? "✓ Added" : "✓ Removed";
}

export function mount(root, parameters, visit) {
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid wide" });
  const cursor = gridCursor(grid);
  const body = h("div");
  let mistakes = [];

  const card = (mistake) =>
    h(
      "figure",
      { class: "tile" },
      button([thumbnail(mistake, [mistake.tag]), h("span", { class: "belief" })], () => enlarge(mistake), {
        class: "picture",
        title: "Enlarge",
      }),
      h(
        "p",
        {},
        mistake.value ? "Tagged " : "Not tagged ",
        h("b", {}, tagById(mistake.tag).name),
        h("span", { class: "quiet" }, ` · the model says ${percent(mistake.probability)} `),
        button("Why?", () => enlarge(mistake, mistake.tag), { class: "inline" }),
      ),
      h(
        "figcaption",
        {},
        stepButton(mistake.value ? "Remove the tag" : "Add the tag", () => settle([mistake], 1 - mistake.value)),
        stepButton(mistake.value ? "Keep it" : "Leave it off", () => settle([mistake], mistake.value)),
        stepButton("?", () => settle([mistake], null), { title: "Unsure", "aria-label": "Unsure" }),
      ),
    );

  const missingOnScreen = () =>
    mistakes.filter((mistake, index) => isMissing(mistake) && isOnScreen(grid.children[index]));

  // A settled card stays where it is, so that no other moves under the pointer.
  function repaint() {
    const missing = missingOnScreen();
    mistakes.forEach((mistake, index) => {
      const tile = grid.children[index];
      const settled = { 1: "yes", 0: "no", null: "unsure" }[mistake.now];
      tile.dataset.state = settled ?? (missing.includes(mistake) ? "guess" : "open");
      tile.querySelector(".belief").textContent = settled ? verdict(mistake) : "";
      for (const each of tile.querySelectorAll("figcaption button")) each.ariaDisabled = String(Boolean(settled));
    });
    addButton.firstChild.textContent = nextStep()[0];
    undoButton.disabled = !canUndo("mistakes");
  }

  function nothing() {
    const actions = [
      canUndo("mistakes") && stepButton("Undo", takeBack),
      link("Label more", "label", { class: "button primary" }),
    ];
    return state.model.judges
      ? empty(
          "No label looks wrong",
          "The model disputes none of your answers. It looks again after every change.",
          actions,
        )
      : empty(
          "Nothing to check yet",
          "Once a model has learned from some answers, those that it disputes appear here.",
          actions,
        );
  }

  /** Shows what the model disputes now, or else the cards that were `left` here, scrolled as they were. */
  async function load(left) {
    const found = left ?? (await get("mistakes"));
    if (!root.isConnected) return;
    mistakes = found.mistakes.filter((mistake) => tagById(mistake.tag));
    cursor.point(null);
    fill(grid, mistakes.map(card));
    fill(body, mistakes.length ? [grid, bar] : nothing());
    scrollTo(0, left?.top ?? 0);
    repaint();
  }

  /** Shows on these cards what another tab has answered. */
  async function showOthers(some) {
    for (const mistake of some) {
      const entry = (await get(`pictures/${mistake.key}`)).entries[mistake.tag];
      if (
        entry &&
        (entry.unsure || entry.value !== null) &&
        entry.value !== (isOpen(mistake) ? mistake.value : mistake.now)
      )
        Object.assign(mistake, { now: entry.value, elsewhere: true });
    }
    repaint();
  }

  const settle = task(async (some, value, after) => {
    if (!some.length || !some.every(isOpen)) return;
    const marks = some.map((mistake) => ({ picture: mistake.key, tag: mistake.tag, value, was: mistake.value }));
    try {
      await save("answers", { kind: "check", marks }, { screen: "mistakes", cards: some.map(identity) });
    } catch (failure) {
      if (failure.status === CONFLICT) await showOthers(some);
      throw failure;
    }
    for (const mistake of some) mistake.now = value;
    if (!mistakes.some(isOpen)) return load();
    after?.();
    repaint();
  });

  /** Scrolls to the first missing tag that is open after the card `from`, or else to the first of all. */
  function showNextMissing(from) {
    const open = mistakes.filter(isMissing);
    const next = open.find((mistake) => mistakes.indexOf(mistake) > mistakes.indexOf(from)) ?? open[0];
    if (next && root.isConnected) grid.children[mistakes.indexOf(next)].scrollIntoView({ block: "start" });
  }

  /** What Enter does now, as [text, action]. */
  function nextStep() {
    const missing = missingOnScreen();
    const add = () => settle(missing, 1, () => showNextMissing(missing.at(-1)));
    if (missing.length) return [`Add ${count(missing.length, "missing tag")}`, add];
    return mistakes.some(isMissing) ? ["Go to the missing tags", showNextMissing] : ["Look again", task(load)];
  }

  const takeBack = task(async () => {
    const cardsOf = (step) => mistakes.filter((mistake) => step.cards.includes(identity(mistake)));
    const step = await undo("mistakes").catch(async (failure) => {
      if (failure.status === CONFLICT) await showOthers(cardsOf(failure.step));
      throw failure;
    });
    if (!step) return;
    const reopened = cardsOf(step);
    if (!reopened.length) return load();
    for (const mistake of reopened) mistake.now = undefined;
    grid.children[mistakes.indexOf(reopened[0])].scrollIntoView({ block: "nearest" });
    repaint();
  });
  const answerAndMove = (value) =>
    cursor.at((index) => settle([mistakes[index]], value, () => cursor.point(index + 1)));

  const undoButton = stepButton(["Undo", kbd("Z")], takeBack);
  const addButton = stepButton([h("span"), kbd("↵")], () => nextStep()[1](), { class: "primary" });
  const bar = h("div", { class: "bar" }, undoButton, addButton);
  fill(
    root,
    heading(
      "Likely mistakes",
      "Each label was judged by a fit that did not see it. Dashed cards may lack their tag: answer those that do not, and add the rest together.",
    ),
    body,
  );
  const stopWatching = watchScreen(grid, repaint);
  const left = recall("mistakes");
  task(load)(left?.visit === visit && left.mistakes.some(isOpen) ? left : null);
  return {
    keys: {
      ...cursor.keys,
      y: answerAndMove(1),
      n: answerAndMove(0),
      u: answerAndMove(null),
      e: cursor.at((index) => enlarge(mistakes[index])),
      w: cursor.at((index) => enlarge(mistakes[index], mistakes[index].tag)),
      Enter: () => nextStep()[1](),
      z: takeBack,
    },
    onFit: task(() => !mistakes.length && load()),
    onLeave() {
      stopWatching();
      remember("mistakes", { visit, mistakes, top: scrollY });
    },
  };
}
