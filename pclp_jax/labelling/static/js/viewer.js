// A dialog with one large picture or one whole text, and the model's evidence for a tag over it.

import { address, pictureAddress, request } from "./api.js";
import { button, fill, h, select } from "./dom.js";
import { openDialog } from "./keyboard.js";
import { hasTexts, state, tagById } from "./state.js";
import { reader, showMarked, turnPage, wholeText, words } from "./text.js";

const plain = (picture) =>
  hasTexts
    ? reader(picture.name, words(picture.parts))
    : h("img", { src: pictureAddress(picture.key, "large"), alt: picture.name });

/** Gives the picture with the evidence for a tag, and what that means, as [element, note]. */
async function explainedPicture(picture, tag) {
  if (!tag) return [null, picture.name];
  const src = address(`/pictures/${picture.key}/evidence/${tag.id}`, { fit: state.model.number });
  const image = h("img", { src, alt: `The evidence for ${tag.name} in ${picture.name}` });
  // An image does not say why it failed, and a request does.
  await image.decode().catch(() => request(src));
  return [image, `The bright parts speak for “${tag.name}”. What is dimmed does not.`];
}

/** The same for a text. */
async function explainedText(text, tag) {
  const { parts, learned } = await wholeText(text.key, tag ? [tag.id] : []);
  const element = reader(text.name, words(parts));
  if (!tag) return [element, text.name];
  if (!learned.length) return [element, `The model has not learned “${tag.name}” yet.`];
  const subject = parts.some((part) => part.tags.length) ? "The marked words speak" : "No word speaks";
  return [element, `${subject} for “${tag.name}”.`];
}

/** Opens the example; with the id of a `tag`, with the evidence for that. Escape, E or W closes it. */
export function enlarge(picture, tag = "") {
  const stage = h("div", { class: "large" });
  const note = h("p", { class: "quiet small", role: "status" });
  let turn = 0;

  async function show(id) {
    const own = ++turn;
    const chosen = tagById(id);
    fill(stage, plain(picture));
    note.textContent = chosen ? "Finding the evidence…" : picture.name;
    const explained = hasTexts ? explainedText : explainedPicture;
    const [element, meaning] = await explained(picture, chosen).catch((failure) => [null, failure.message]);
    if (own !== turn) return;
    if (element) fill(stage, element);
    if (element && hasTexts) showMarked(element);
    note.textContent = meaning + (element && chosen && !chosen.checked ? " This tag is not checked." : "");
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
  // A click in a text may begin a selection.
  if (!hasTexts) stage.addEventListener("click", () => dialog.close());
  dialog.addEventListener("keydown", (event) => {
    const pages = { PageDown: 1, PageUp: -1 }[event.key];
    if (pages && hasTexts && !event.target.closest("select")) {
      event.preventDefault();
      turnPage(stage.firstChild, pages);
    }
    if (!["e", "w"].includes(event.key.toLowerCase()) || event.target.closest("select")) return;
    event.stopPropagation();
    if (!event.repeat) dialog.close();
  });
  show(tag);
}
