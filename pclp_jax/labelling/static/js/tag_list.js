// The list of tags beside the large picture, with its cursor and its search box.

import { answerButtons, paint } from "./choice.js";
import { button, h, kbd } from "./dom.js";

const DIGITS = "1234567890";

/** `onAnswer(index, answer)` is told of each click or key; with no answer, the tag is to be flipped. */
export function tagList(tags, onAnswer) {
  let cursor = null;
  const rows = tags.map((tag, index) =>
    h(
      "li",
      { "data-tag": tag.name },
      button(
        [kbd(DIGITS[index] ?? ""), h("span", { class: "name" }, tag.name), h("span", { class: "belief" })],
        () => onAnswer(index),
        { class: "flip", title: tag.description || tag.name },
      ),
      answerButtons(tag.name, (answer) => onAnswer(index, answer)),
    ),
  );
  const search = h("input", {
    type: "search",
    placeholder: "Find a tag  ( / )",
    "aria-label": "Find a tag",
    oninput: filter,
    onkeydown: onSearchKey,
  });

  const noMatch = h(
    "p",
    { class: "quiet small", role: "status", hidden: true },
    "No tag has that name. Add it under Tags.",
  );
  const list = h("ul", { class: "tag-list" }, rows);

  function point(index) {
    rows[cursor]?.classList.remove("cursor");
    cursor = index ?? null;
    rows[cursor]?.classList.add("cursor");
    rows[cursor]?.scrollIntoView({ block: "nearest" });
  }

  const shownRows = () => [...rows.keys()].filter((index) => !rows[index].hidden);

  function move(step) {
    const shown = shownRows();
    const from = cursor === null ? Math.min(0, -step) : shown.indexOf(cursor);
    point(shown.at((from + step) % shown.length));
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const places = tags.map((tag) => tag.name.toLowerCase().indexOf(wanted));
    rows.forEach((row, index) => (row.hidden = places[index] < 0));
    const exact = tags.findIndex((tag) => tag.name.toLowerCase() === wanted);
    const best = [exact, places.indexOf(0), places.findIndex((place) => place >= 0)].find((index) => index >= 0);
    point(wanted ? best : null);
    noMatch.hidden = !wanted || best !== undefined;
  }

  function closeSearch() {
    const found = cursor;
    search.value = "";
    filter();
    point(found);
    search.blur();
  }

  function onSearchKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    // With no match the search stays open, so that what is typed next is not taken for commands.
    if (event.key === "Enter" && cursor === null && search.value.trim()) return;
    if (event.key === "Enter" && cursor !== null) onAnswer(cursor);
    if (["Enter", "Escape"].includes(event.key)) closeSearch();
    else if (step) move(step);
    else return;
    event.preventDefault();
  }

  /** An answer by letter moves on, so that a whole list can be run down. */
  const answerAtCursor = (answer) => () => {
    const shown = shownRows();
    const index = cursor ?? shown[0];
    if (index === undefined) return;
    onAnswer(index, answer);
    point(shown.find((each) => each > index) ?? index);
  };

  return {
    elements: [search, noMatch, list],
    paint: (choices) => rows.forEach((row, index) => paint(row, choices[index])),
    cursor: () => cursor,
    reset() {
      search.value = "";
      filter();
      list.scrollTop = 0;
    },
    keys: {
      ...Object.fromEntries([...DIGITS].slice(0, tags.length).map((digit, index) => [digit, () => onAnswer(index)])),
      ArrowDown: () => move(1),
      ArrowUp: () => move(-1),
      " ": () => cursor !== null && onAnswer(cursor),
      y: answerAtCursor("yes"),
      n: answerAtCursor("no"),
      u: answerAtCursor("unsure"),
      "/": () => search.focus(),
    },
  };
}
