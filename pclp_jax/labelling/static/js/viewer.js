// A dialog with one large picture, and the model's evidence for a tag over it.

import { address, pictureAddress, request } from "./api.js";
import { button, fill, h, select } from "./dom.js";
import { openDialog } from "./keyboard.js";
import { state, tagById } from "./state.js";

/** Opens the picture; with the id of a `tag`, with the evidence for that. Escape, E, W or a click on it closes it. */
export function enlarge(picture, tag = "") {
  const stage = h("div", { class: "large" });
  const note = h("p", { class: "quiet small", role: "status" });
  let turn = 0;

  async function show(id) {
    const own = ++turn;
    const chosen = tagById(id);
    const plain = h("img", { src: pictureAddress(picture.key, "large"), alt: picture.name });
    fill(stage, plain);
    note.textContent = chosen ? "Finding the evidence…" : picture.name;
    if (!chosen) return;
    const src = address(`/pictures/${picture.key}/evidence/${id}`, { fit: state.model.number });
    const image = h("img", { src, alt: `The evidence for ${chosen.name} in ${picture.name}` });
    const problem = await image.decode().catch(() =>
      request(src).then(
        () => null,
        (failure) => failure.message,
      ),
    );
    if (own !== turn) return;
    if (!problem) fill(stage, image);
    const doubt = chosen.checked ? "" : " This tag is not checked.";
    note.textContent = problem ?? `The bright parts speak for “${chosen.name}”. What is dimmed does not.${doubt}`;
  }

  const options = [["", "Nothing"], ...state.tags.map((each) => [each.id, each.name])];
  const dialog = openDialog({ class: "enlarged", "aria-label": picture.name }, (close) => [
    h(
      "div",
      { class: "title" },
      select("Show the evidence for", options, tag, show),
      button("Close", close, { autofocus: true }),
    ),
    stage,
    note,
  ]);
  stage.addEventListener("click", () => dialog.close());
  dialog.addEventListener("keydown", (event) => {
    if (!["e", "w"].includes(event.key.toLowerCase()) || event.target.closest("select")) return;
    event.stopPropagation();
    if (!event.repeat) dialog.close();
  });
  show(tag);
}
