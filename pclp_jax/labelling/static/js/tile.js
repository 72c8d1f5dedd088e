// A picture in a grid.

import { pictureAddress } from "./api.js";
import { h } from "./dom.js";

/** The small picture, or a note in its place if it cannot be read. */
export function thumbnail(picture) {
  const onerror = (event) => event.target.replaceWith(h("span", { class: "unreadable" }, "Cannot be shown"));
  return h("img", { src: pictureAddress(picture.key, "small"), alt: picture.name, title: picture.name, onerror });
}

/** A dialog with the large picture, which a click or Escape closes. */
export function enlarge(picture) {
  const dialog = h(
    "dialog",
    { class: "enlarged", onclick: () => dialog.close(), onclose: () => dialog.remove() },
    h("img", { src: pictureAddress(picture.key, "large"), alt: picture.name }),
    h("p", { class: "quiet small" }, picture.name),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** Keys that move a cursor over the children of a CSS grid. */
export function gridCursor(grid) {
  let index = null;
  const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

  function point(wanted) {
    grid.querySelector(".cursor")?.classList.remove("cursor");
    index = wanted === null || !grid.children.length ? null : Math.max(0, Math.min(wanted, grid.children.length - 1));
    grid.children[index]?.classList.add("cursor");
    grid.children[index]?.scrollIntoView({ block: "nearest" });
  }

  const move = (step) => point(index === null ? 0 : index + step);
  return {
    point,
    /** A key's handler: `act` gets the index under the cursor, which is first put on the first child if it is nowhere. */
    at: (act) => () => {
      point(index ?? 0);
      if (index !== null) act(index);
    },
    keys: {
      ArrowRight: () => move(1),
      ArrowLeft: () => move(-1),
      ArrowDown: () => move(columns()),
      ArrowUp: () => move(-columns()),
    },
  };
}
