// Mistakes: labels that the model disputes. Each is corrected or kept, and either way is not listed again.

import { oneAtATime, save, say, undo } from "./actions.js";
import { CONFLICT, get } from "./api.js";
import { button, empty, fill, h, heading, link, percent } from "./dom.js";
import { state, tagById } from "./state.js";
import { enlarge, gridCursor, thumbnail } from "./tile.js";

export function mount(root) {
  const task = oneAtATime(root);
  const grid = h("div", { class: "grid wide" });
  const cursor = gridCursor(grid);
  const body = h("div");
  let mistakes = [];

  function card(mistake) {
    const name = h("b", {}, tagById(mistake.tag).name);
    const belief = h("span", { class: "quiet" }, ` · the model says ${percent(mistake.probability)}`);
    return h(
      "figure",
      { class: "tile" },
      button(thumbnail(mistake), () => enlarge(mistake), { class: "picture", title: "Enlarge" }),
      h("p", {}, mistake.value ? "Tagged " : "Not tagged ", name, belief),
      h(
        "figcaption",
        {},
        button(mistake.value ? "Remove the tag" : "Add the tag", () => settle(mistake, 1 - mistake.value)),
        button("It is right", () => settle(mistake, mistake.value)),
      ),
    );
  }

  function nothing() {
    const more = link("Label more", "label", { class: "button primary" });
    return state.model.judges
      ? empty(
          "No label looks wrong",
          "The model disputes none of your answers. It looks again after every change.",
          more,
        )
      : empty(
          "Nothing to check yet",
          "Once a model has learned from some answers, those that it disputes appear here.",
          more,
        );
  }

  async function load() {
    mistakes = (await get("mistakes")).mistakes.filter((mistake) => tagById(mistake.tag));
    fill(grid, mistakes.map(card));
    fill(body, mistakes.length ? grid : nothing());
  }

  // The others stay where they are, although the model may change its mind meanwhile.
  const settle = task(async (mistake, value) => {
    const marks = [{ picture: mistake.key, tag: mistake.tag, value, was: mistake.value }];
    try {
      await save("answers", { kind: "check", marks }, { screen: "mistakes" });
    } catch (failure) {
      if (failure.status === CONFLICT) await load();
      throw failure;
    }
    say(value === mistake.value ? "✓ Marked as checked" : "✓ Corrected", button("Undo", takeBack));
    const index = mistakes.indexOf(mistake);
    const hadCursor = grid.querySelector(".cursor");
    mistakes.splice(index, 1);
    grid.children[index].remove();
    if (!mistakes.length) await load();
    if (hadCursor) cursor.point(index);
  });
  const takeBack = task(async () => (await undo("mistakes")) && load());

  fill(
    root,
    heading(
      "Likely mistakes",
      "Each label was judged by a fit that did not see it. The likeliest mistakes come first.",
    ),
    body,
  );
  task(load)();
  return {
    keys: {
      ...cursor.keys,
      y: cursor.at((index) => settle(mistakes[index], 1)),
      n: cursor.at((index) => settle(mistakes[index], 0)),
      e: cursor.at((index) => enlarge(mistakes[index])),
      z: takeBack,
    },
    onFit: task(() => !mistakes.length && load()),
  };
}
