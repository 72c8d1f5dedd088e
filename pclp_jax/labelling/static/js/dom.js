// Building elements. Text only ever becomes a text node, so a name of a file or a tag cannot become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** An element. `onclick` and the like add listeners, `--name` sets a CSS variable, and false leaves an attribute out. */
export const h = (name, attributes = {}, ...children) => filled(document.createElement(name), attributes, children);

/** The same inside an SVG. */
export const svg = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

/** Replaces an element's children. Lists are flattened, and false and null are dropped. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

export const kbd = (key) => h("kbd", { "aria-hidden": "true" }, key);

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

/** A button that changes what is on the screen. The second half of a double click would meet what nobody has seen. */
export const stepButton = (label, onclick, attributes) =>
  button(label, (event) => event.detail > 1 || onclick(), attributes);

export const link = (label, place, attributes = {}) => h("a", { href: `#${place}`, ...attributes }, label);

/** A labelled drop-down list of [value, text] pairs. */
export function select(label, options, chosen, onchange = () => {}) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: String(value) === String(chosen) }, text),
  );
  const list = h("select", { "aria-label": label, "data-focus": label, onchange: () => onchange(list.value) }, items);
  return h("label", { class: "field" }, h("span", {}, label), list);
}

export const heading = (title, text) => h("div", { class: "heading" }, h("h1", {}, title), text && h("p", {}, text));

/** What a screen shows when it has nothing to list: why, and where to go from here. */
export const empty = (title, text, ...actions) =>
  h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text), h("div", { class: "row" }, actions));

/** Gives a test of whether its values differ from those of its last call. Redrawing needlessly would lose the focus. */
export function changes() {
  let last;
  return (...values) => {
    const before = last;
    last = JSON.stringify(values);
    return last !== before;
  };
}

export const number = (value) => value.toLocaleString("en");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A model is never shown as certain. */
export const percent = (probability) => `${Math.min(99, Math.round(100 * probability))}%`;
