// The body of a function that runs in the page, for browser_checks.py.

const SLACK = 1; // Pixels of rounding.
const FIELDS = "textarea, select, input:not([type=checkbox], [type=radio], [type=range], [type=color], [type=file])";
const ROLES = ["button", "link", "checkbox", "switch", "radio", "tab", "option", "menuitem", "slider", "textbox"];
const CONTROLS = [
  "a[href], button, input, select, textarea, summary, [tabindex='0'], [contenteditable=true]",
  ...ROLES.map((role) => `[role=${role}]`),
].join();
const GROUPS = "[role=radiogroup], [role=tablist], [role=listbox], [role=menu], [role=grid], [role=toolbar]";

const root = document.querySelector(":modal") ?? document.body;
const style = (element, pseudo) => getComputedStyle(element, pseudo);
const lineage = (element) => (element ? [element, ...lineage(element.parentElement)] : []);
const isDisabled = (element) =>
  element.closest(":disabled, [aria-disabled=true], [inert]") || element.closest("label")?.control?.disabled;

function describe(element, text = element.ariaLabel || element.textContent) {
  const name = [element.localName, ...element.classList].join(".");
  return `${name} "${text.trim().replace(/\s+/g, " ").slice(0, 60)}"`;
}

// A box of one pixel that clips holds text for screen readers alone.
function isVisible(element) {
  const hides = (each) => style(each).overflowX !== "visible" && each.offsetWidth <= 1 && each.offsetHeight <= 1;
  return element.checkVisibility({ opacityProperty: true, visibilityProperty: true }) && !lineage(element).some(hides);
}

// Every visible text, with its element and the rectangles of its lines.
function texts() {
  const found = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const { data: text, parentElement: element } = walker.currentNode;
    const range = document.createRange();
    range.selectNodeContents(walker.currentNode);
    const lines = [...range.getClientRects()].filter((line) => line.width > 0);
    if (text.trim() && lines.length && isVisible(element)) found.push({ element, text, lines });
  }
  for (const element of root.querySelectorAll(FIELDS)) {
    const value = element.selectedOptions?.[0]?.text ?? element.value;
    const text = value || element.placeholder;
    const pseudo = value ? undefined : "::placeholder";
    if (text && isVisible(element)) found.push({ element, text, pseudo, lines: [element.getBoundingClientRect()] });
  }
  return found;
}

// Whether a line leaves a box that clips it along an axis, before any box that scrolls along it.
function isClipped(element, line, overflow, start, end) {
  for (const each of lineage(element).slice(0, -1)) {
    const { [overflow]: kind, display, position } = style(each);
    if (kind === "auto" || kind === "scroll") return false;
    if (kind !== "visible" && (display !== "inline" || each instanceof SVGSVGElement)) {
      const box = each.getBoundingClientRect();
      // A line's rectangle is taller than its letters.
      const slack = start === "top" ? line.height / 4 : SLACK;
      if (line[start] < box[start] - slack || line[end] > box[end] + slack) return true;
    }
    if (position === "fixed") break;
  }
  const [left, right] = [line.left + scrollX, line.right + scrollX];
  return start === "left" && (left < -SLACK || right > document.documentElement.clientWidth + SLACK);
}

function isShortened(element, text) {
  const beginning = text.trim().match(/^(.+)…$/)?.[1];
  const names = lineage(element).flatMap((each) => [each.title, each.ariaLabel]);
  return beginning && names.some((name) => name?.includes(beginning) && !name.includes(text.trim()));
}

const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

// A value that was typed can be scrolled through. A placeholder or a chosen option cannot.
function overflowsField(element, text, pseudo) {
  if (!(element.matches("select") || (pseudo && element.matches("input")))) return false;
  const { fontWeight, fontSize, fontFamily, paddingLeft, paddingRight } = style(element);
  canvas.font = `${fontWeight} ${fontSize} ${fontFamily}`;
  const room = element.clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight);
  return canvas.measureText(text).width > room + SLACK;
}

function cutTexts() {
  const isCut = ({ element, text, lines, pseudo }) =>
    isShortened(element, text) ||
    overflowsField(element, text, pseudo) ||
    lines.some((line) => isClipped(element, line, "overflowX", "left", "right")) ||
    lines.some((line) => isClipped(element, line, "overflowY", "top", "bottom"));
  return texts()
    .filter(isCut)
    .map(({ element, text }) => describe(element, text));
}

// Any computed colour as sRGB and alpha, from 0 to 1. Painting it lets the browser convert it.
function rgba(colour) {
  canvas.clearRect(0, 0, 1, 1);
  canvas.fillStyle = "transparent";
  canvas.fillStyle = colour;
  canvas.fillRect(0, 0, 1, 1);
  return [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255);
}

const over = (top, below, alpha = top[3]) => below.map((value, k) => value + alpha * (top[k] - value));

function contrast(first, second) {
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const ratio = luminance(first) / luminance(second);
  return Math.max(ratio, 1 / ratio);
}

function pageColour() {
  const probe = document.documentElement.appendChild(document.createElement("i"));
  probe.style.color = "Canvas";
  const colour = rgba(style(probe).color).slice(0, 3);
  probe.remove();
  return colour;
}

// The colour that results from painting nested boxes on `below`, and then `ink`. Pictures have the colour `unknown`.
function paint(boxes, below, ink, pictured, unknown) {
  if (!boxes.length) return over(ink, below);
  const [box, ...inner] = boxes;
  const filled = pictured.includes(box) ? unknown : over(rgba(style(box).backgroundColor), below);
  return over(paint(inner, filled, ink, pictured, unknown), below, Number(style(box).opacity));
}

function lowContrast() {
  document.getAnimations().forEach(settle);
  const base = pageColour();
  const pictures = [...root.querySelectorAll("img, canvas, video")].filter(isVisible);
  const faults = [];
  for (const { element, text, lines, pseudo } of texts().filter(({ element }) => !isDisabled(element))) {
    const boxes = lineage(element);
    // A text lies on a picture only if it, or a box that does not hold the picture, is taken out of the flow.
    const beneath = pictures.filter((picture) => lines.some((line) => holdsCentre(picture, line)));
    const holders = beneath.map((picture) => boxes.find((box) => box.contains(picture)));
    const isPinned = (holder) => boxes.slice(0, boxes.indexOf(holder)).some((box) => style(box).position !== "static");
    const pictured = [...holders.filter(isPinned), ...boxes.filter((box) => /url\(/.test(style(box).backgroundImage))];

    const { color, fill, fontSize, fontWeight } = style(element, pseudo);
    const ink = rgba(element instanceof SVGElement ? fill : color);
    const ratioOn = (unknown) =>
      contrast(...[ink, [0, 0, 0, 0]].map((top) => paint(boxes.toReversed(), base, top, pictured, unknown)));
    const ratio = Math.min(ratioOn([0, 0, 0]), ratioOn([1, 1, 1]));
    const isLarge = parseFloat(fontSize) >= (fontWeight >= 700 ? 18.66 : 24);
    if (ratio < (isLarge ? 3 : 4.5)) faults.push(`${describe(element, text)}: ${ratio.toFixed(2)}`);
  }
  return faults;
}

function holdsCentre(element, line) {
  const [x, y, box] = [line.x + line.width / 2, line.y + line.height / 2, element.getBoundingClientRect()];
  return box.left < x && x < box.right && box.top < y && y < box.bottom;
}

function settle(animation) {
  if (animation instanceof CSSTransition) animation.finish();
}

// What could mark a control's focus: its own look, and that of its labels, its parent and its neighbour.
function look(control) {
  document.getAnimations().forEach(settle);
  const of = (element, pseudo) => {
    const each = style(element, pseudo);
    const hasOutline = each.outlineStyle !== "none" && parseFloat(each.outlineWidth) && rgba(each.outlineColor)[3];
    const outline = hasOutline ? [each.outlineStyle, each.outlineWidth, each.outlineColor] : "";
    return [outline, each.boxShadow, each.borderColor, each.backgroundColor, each.color, each.textDecorationLine];
  };
  const near = [control, ...(control.labels ?? []), control.parentElement, control.nextElementSibling];
  const shown = near.filter((element) => element && isVisible(element));
  return String(shown.map((element) => [of(element), of(element, "::before"), of(element, "::after")]));
}

const unfocused = new Map(); // The look of each control without the focus.
const marked = new Map(); // For each control that Tab reached, whether its look changed.

function isControl(element) {
  const isShown = isVisible(element) || [...(element.labels ?? [])].some(isVisible);
  if (!isShown || isDisabled(element) || !element.getClientRects().length) return false;
  if (element.matches(CONTROLS)) return true;
  const beginsHand = style(element).cursor === "pointer" && style(element.parentElement).cursor !== "pointer";
  return beginsHand && !element.control && !element.closest(CONTROLS) && !element.querySelector(CONTROLS);
}

// Puts the focus before the first control, and returns how many there are.
function beginTabbing() {
  const start = document.createElement("i");
  start.tabIndex = -1;
  root.prepend(start);
  start.focus();
  start.remove();
  for (const control of [...root.querySelectorAll("*")].filter(isControl)) unfocused.set(control, look(control));
  return unfocused.size;
}

// Notes where Tab went, and returns whether every control has been reached.
function noteFocus() {
  const control = document.activeElement;
  if (unfocused.has(control) && !marked.has(control)) marked.set(control, look(control) !== unfocused.get(control));
  return marked.size === unfocused.size;
}

function tabbingFaults() {
  const group = (control) => (control.type === "radio" && control.name) || control.closest(GROUPS) || control;
  const reached = new Set([...marked.keys()].map(group));
  return [...unfocused.keys()].flatMap((control) => {
    if (marked.get(control) === false) return `${describe(control)}: shows no focus`;
    return reached.has(group(control)) ? [] : `${describe(control)}: Tab does not reach it`;
  });
}

return { cutTexts, lowContrast, beginTabbing, noteFocus, tabbingFaults };
