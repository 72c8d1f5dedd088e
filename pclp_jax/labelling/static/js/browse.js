// Browse: the pictures of one tag, or those nearest to a phrase. A click opens one in Label.

import { oneAtATime } from "./actions.js";
import { get } from "./api.js";
import { count, empty, fill, h, heading, link, percent, select, stepButton } from "./dom.js";
import { recall, remember } from "./memory.js";
import { go, hasTexts, noun, place, state, tagById } from "./state.js";
import { thumbnail } from "./tile.js";

const SOURCES = [
  ["any", "Given or predicted"],
  ["given", "Given"],
  ["predicted", "Predicted"],
  ["unsure", "Unsure"],
  ["skipped", "Skipped"],
];
const MOST_PLACES = 20;
export const SHORTCUTS = [
  ["/", "Search by a phrase, or choose a tag"],
  ["Enter", `Open the ${noun} that Tab has reached`],
];

function chip({ tag, value, unsure, probability }) {
  const name = tagById(tag)?.name;
  if (!name) return null;
  if (unsure) return h("span", { class: "chip", "data-state": "unsure" }, `${name}?`);
  if (value === 1) return h("span", { class: "chip", "data-state": "yes" }, name);
  const text = probability === null ? `${name}, not checked` : `${name} ${percent(probability)}`;
  return h("span", { class: "chip", "data-state": "guess" }, text);
}

/** A text is marked for the `chosen` tag, or else for all that it has. */
const markedFor = (picture, chosen) => (chosen ? [chosen.id] : picture.tags.map((each) => each.tag));

const tile = (picture, chosen) =>
  h(
    "figure",
    { class: "tile" },
    link(thumbnail(picture, markedFor(picture, chosen)), place("label", { picture: picture.key }), {
      class: "picture",
      "data-focus": picture.key,
    }),
    h(
      "figcaption",
      { class: "chips" },
      picture.tags.length ? picture.tags.map(chip) : h("span", { class: "quiet small" }, "No tags"),
      picture.skipped && h("span", { class: "quiet small" }, "Skipped"),
    ),
  );

export function mount(root, parameters, visit) {
  const phrase = parameters.get("phrase");
  const tag = tagById(parameters.get("tag"));
  const source = parameters.get("source") ?? "any";
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid" });
  const body = h("div", {}, phrase && h("p", { class: "busy" }, "Searching. The first phrase takes a moment."));
  const left = recall("browse", []).find((each) => each.visit === visit);
  let shown = left?.shown ?? [];
  let isDrawn = false;

  /** Shows the pictures that were here before, or with `more` another page after them. */
  const load = task(async (more = false) => {
    const query = { tag: tag?.id, source, phrase, shown: shown.join(","), more };
    const found = await get("browse", query, { slow: Boolean(phrase) }).catch((failure) => {
      if (!isDrawn) fill(body);
      throw failure;
    });
    if (!root.isConnected) return;
    const [top, tiles, wasOnButton] = [
      isDrawn ? scrollY : left?.top,
      found.pictures.map((picture) => tile(picture, tag)),
      document.activeElement.matches(".more"),
    ];
    shown = [...(more ? shown : []), ...found.pictures.map((picture) => picture.key)];
    if (more) grid.append(...tiles);
    else fill(grid, tiles);
    const summary = phrase
      ? `Nearest to “${phrase}” first.`
      : `${count(found.total, noun)}. Dashed tags are the model's.`;
    fill(
      body,
      found.total
        ? [
            h("p", { class: "quiet small" }, summary),
            grid,
            found.more && stepButton("Show more", () => load(true), { class: "more" }),
          ]
        : empty(
            `No ${noun}s here`,
            state.model.number ? "None fits this choice so far." : "There is no model yet, so only given tags count.",
            tag && link(`Look for “${tag.name}”`, place("review", { tag: tag.id }), { class: "button primary" }),
          ),
    );
    scrollTo(0, top ?? 0);
    const wasFocused = !isDrawn && [...grid.querySelectorAll("a")].find((each) => each.dataset.focus === left?.focus);
    (wasOnButton ? tiles[0]?.firstChild : wasFocused || null)?.focus({ preventScroll: true });
    isDrawn = true;
  });

  const placeholder = hasTexts ? "my parcel is late" : "a dog in the snow";
  const words = h("input", { type: "search", value: phrase, placeholder, "aria-label": "Phrase" });
  const onsubmit = (event) => {
    event.preventDefault();
    go("browse", words.value.trim() ? { phrase: words.value.trim() } : {});
  };
  const tags = [["", "Any"], ...state.tags.map((each) => [each.id, each.name])];
  fill(
    root,
    h(
      "div",
      { class: "top" },
      heading("Browse"),
      h(
        "div",
        { class: "row" },
        select("Tag", tags, tag?.id, (id) => go("browse", { tag: id, source })),
        select("Show", SOURCES, source, (wanted) => go("browse", { tag: tag?.id ?? "", source: wanted })),
        (state.phrases || state.uses_names) &&
          h("form", { class: "field", onsubmit }, h("span", {}, "Or any phrase"), words),
      ),
    ),
    body,
  );
  load();
  return {
    keys: { "/": () => (words.isConnected ? words : root.querySelector("select")).focus() },
    onFit: () => !shown.length && load(),
    onLeave() {
      if (!isDrawn) return;
      const here = { visit, shown, top: scrollY, focus: document.activeElement.dataset.focus };
      remember("browse", [...recall("browse", []).filter((each) => each.visit !== visit), here].slice(-MOST_PLACES));
    },
  };
}
