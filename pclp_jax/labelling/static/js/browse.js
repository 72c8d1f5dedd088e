// Browse: the pictures of one tag, given or predicted, or those nearest to a phrase. A click opens one in Label.

import { oneAtATime } from "./actions.js";
import { get } from "./api.js";
import { button, count, empty, fill, h, heading, link, percent, select } from "./dom.js";
import { go, place, state, tagById } from "./state.js";
import { thumbnail } from "./tile.js";

const SOURCES = [
  ["any", "Both"],
  ["given", "Given"],
  ["predicted", "Predicted"],
];

function chip({ tag, probability }) {
  const name = tagById(tag)?.name;
  const isGiven = probability == null;
  return (
    name &&
    h(
      "span",
      { class: "chip", "data-state": isGiven ? "yes" : "guess" },
      isGiven ? name : `${name} ${percent(probability)}`,
    )
  );
}

const tile = (picture) =>
  h(
    "figure",
    { class: "tile" },
    link(thumbnail(picture), place("label", { picture: picture.key }), { class: "picture" }),
    h(
      "figcaption",
      { class: "chips" },
      picture.tags.length ? picture.tags.map(chip) : h("span", { class: "quiet small" }, "No tags"),
    ),
  );

export function mount(root, parameters) {
  const phrase = parameters.get("phrase");
  const tag = tagById(parameters.get("tag"));
  const source = parameters.get("source") ?? "any";
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid" });
  const body = h("div", {}, phrase && h("p", { class: "busy" }, "Searching. The first phrase takes a moment."));
  let offset = 0;

  const load = task(async () => {
    const found = await get("browse", { tag: tag?.id, source, phrase, offset }).catch((failure) => {
      if (!offset) fill(body);
      throw failure;
    });
    offset += found.pictures.length;
    grid.append(...found.pictures.map(tile));
    const summary = phrase
      ? `Nearest to “${phrase}” first.`
      : `${count(found.total, "picture")}. Dashed tags are the model's.`;
    fill(
      body,
      found.total
        ? [
            h("p", { class: "quiet small" }, summary),
            grid,
            offset < found.total && button("Show more", load, { class: "more" }),
          ]
        : empty(
            "No pictures here",
            state.model.number ? "None fits this choice so far." : "There is no model yet, so only given tags count.",
            tag && link(`Look for “${tag.name}”`, place("review", { tag: tag.id }), { class: "button primary" }),
          ),
    );
  });

  const words = h("input", { type: "search", value: phrase, placeholder: "a dog in the snow", "aria-label": "Phrase" });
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
        select("Given or predicted", SOURCES, source, (wanted) => go("browse", { tag: tag?.id ?? "", source: wanted })),
        (state.phrases || state.uses_names) &&
          h("form", { class: "field", onsubmit }, h("span", {}, "Or any phrase"), words),
      ),
    ),
    body,
  );
  load();
  return { onFit: () => !offset && load() };
}
