// Pictures in a grid: each one, which are on the screen, and a cursor over them.

import { pictureAddress } from "./api.js";
import { h } from "./dom.js";
import { hasTexts } from "./state.js";
import { passage } from "./text.js";

// The bar of buttons lies over this much of the window's foot, in pixels.
const BAR = 70;
const SHARE_IN_VIEW = 0.9;

/** The small picture, or a note while it cannot be read. Of a text, it is the passage that speaks for `tags`. */
export function thumbnail(picture, tags) {
  if (hasTexts) return passage(picture, tags);
  const note = h("span", { class: "unreadable" });
  const failed = (hasFailed) => () => {
    image.hidden = hasFailed;
    note.textContent = hasFailed ? "Cannot be shown" : "";
  };
  const image = h("img", {
    src: pictureAddress(picture.key, "small"),
    alt: picture.name,
    title: picture.name,
    "data-key": picture.key,
    onerror: failed(true),
    onload: failed(false),
  });
  return [image, note];
}

export function retryThumbnails() {
  for (const image of document.querySelectorAll("img[data-key][hidden]"))
    image.src = pictureAddress(image.dataset.key, "small");
}

/** Whether nearly all of a tile's picture is in the window, with the words under it if it has any. */
function isInWindow(tile) {
  const { top, bottom, height } = tile.querySelector(".picture").getBoundingClientRect();
  const room = innerHeight - BAR;
  const question = tile.querySelector("p")?.getBoundingClientRect();
  if (question?.bottom > room) return false;
  return Math.min(bottom, room) - Math.max(top, 0) >= SHARE_IN_VIEW * Math.min(height, room);
}

/** Whether a tile's picture has loaded, and nearly all of it is on the screen. */
export function isOnScreen(tile) {
  if (hasTexts) return tile.querySelector(".words").ariaBusy !== "true" && isInWindow(tile);
  const image = tile.querySelector("img");
  return image.complete && image.naturalWidth > 0 && isInWindow(tile);
}

/** Calls `listener` whenever other pictures of a grid may have come on the screen. Gives a function that ends that. */
export function watchScreen(grid, listener) {
  const watching = new AbortController();
  const options = { signal: watching.signal, capture: true };
  addEventListener("scroll", listener, options);
  addEventListener("resize", listener, options);
  grid.addEventListener("load", listener, options);
  return () => watching.abort();
}

/** Keys that move a cursor over the children of a CSS grid. */
export function gridCursor(grid) {
  let index = null;
  const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const isLost = () => index === null || !isInWindow(grid.children[index]);
  const firstInWindow = () => Math.max(0, [...grid.children].findIndex(isInWindow));

  function point(wanted) {
    grid.querySelector(".cursor")?.classList.remove("cursor");
    index = wanted === null || !grid.children.length ? null : Math.max(0, Math.min(wanted, grid.children.length - 1));
    grid.children[index]?.classList.add("cursor");
    grid.children[index]?.scrollIntoView({ block: "nearest" });
  }

  const move = (step) => point(isLost() ? firstInWindow() : index + step);
  return {
    point,
    /** A key's handler: `act` gets the index under the cursor. One that was scrolled out of sight only comes back. */
    at: (act) => () => {
      const wasScrolledAway = index !== null && isLost();
      if (isLost()) point(firstInWindow());
      if (index !== null && !wasScrolledAway) act(index);
    },
    keys: {
      ArrowRight: () => move(1),
      ArrowLeft: () => move(-1),
      ArrowDown: () => move(columns()),
      ArrowUp: () => move(-columns()),
    },
  };
}
