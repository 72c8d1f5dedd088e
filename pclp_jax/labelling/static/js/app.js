// The frame around the screens: navigation, the status line, and the keyboard.
//
// A screen is a module whose `mount(root, parameters)` fills `root`. It may return `keys`, a handler for each key's
// name, and `onFit`, which is called when a new model is ready.

import { complain, hush } from "./actions.js";
import { post } from "./api.js";
import * as browse from "./browse.js";
import { button, count, fill, h, link, number } from "./dom.js";
import * as label from "./label.js";
import * as mistakes from "./mistakes.js";
import * as progress from "./progress.js";
import * as review from "./review.js";
import * as start from "./start.js";
import { onChange, refresh, state } from "./state.js";
import * as tags from "./tags.js";
import * as takeAway from "./take_away.js";

const POLL_MILLISECONDS = 1000;
const SCREENS = {
  label: ["Label", label],
  review: ["Review", review],
  mistakes: ["Mistakes", mistakes],
  browse: ["Browse", browse],
  tags: ["Tags", tags],
  progress: ["Progress", progress],
  "take-away": ["Take away", takeAway],
};

const element = (id) => document.getElementById(id);
const drawn = {};
let mounted = { name: null, screen: {} };

/** Whether `values` differ from those of the last call under this name. Redrawing needlessly would lose the focus. */
function changed(name, ...values) {
  const before = drawn[name];
  drawn[name] = JSON.stringify(values);
  return drawn[name] !== before;
}

function mount() {
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(SCREENS, wanted) ? wanted : "label";
  const canStay = state.tags.length || (name === "tags" && state.removed.length);
  const root = h("section", { class: canStay ? name : "start" });
  fill(element("screen"), root);
  const module = canStay ? SCREENS[name][1] : start;
  mounted = { name: canStay ? name : null, screen: module.mount(root, new URLSearchParams(query)) ?? {} };
}

function drawNavigation() {
  if (!changed("navigation", mounted.name, state.mistakes)) return;
  const items = Object.entries(SCREENS).map(([name, [title]]) => {
    const badge = name === "mistakes" && state.mistakes > 0 && h("span", { class: "badge" }, number(state.mistakes));
    return link([title, badge], name, { "aria-current": name === mounted.name && "page" });
  });
  fill(element("nav"), mounted.name ? items : []);
}

function activity() {
  const { stage, done, total } = state.features;
  if (stage === "loading") return "Loading the backbone";
  if (stage === "computing") return `Features: ${number(done)} of ${number(total)}`;
  return state.model.fitting ? "Learning" : null;
}

function drawStatus() {
  const { stage, done, total } = state.features;
  const busy = activity();
  const bar = Object.assign(element("features"), { hidden: !["loading", "computing"].includes(stage), max: total });
  if (stage === "computing") bar.value = done;
  else bar.removeAttribute("value");
  element("folder").textContent = state.folder;
  document.title = `${state.folder} · pclp label`;
  if (!changed("status", busy, state.labeled)) return;
  const tally = state.labeled
    ? `${number(state.labeled)} of ${number(state.pictures)} labelled`
    : count(state.pictures, "picture");
  fill(element("status"), busy && h("span", { class: "busy" }, busy), h("span", { class: "tally" }, tally));
}

function drawTrouble() {
  const problem = state.features?.error ?? state.model?.error;
  if (!changed("trouble", state.offline, problem)) return;
  const retry = () => post("retry").then(refresh, (failure) => complain(failure.message));
  const contents = state.offline
    ? `${state.offline} What was shown as saved is on disk.`
    : problem && [
        `There are no new guesses: ${problem} Your answers are still being saved. `,
        button("Try again", retry),
      ];
  fill(element("trouble"), contents).hidden = !contents;
}

function draw() {
  drawTrouble();
  if (!state.tags) return;
  const isNewFit = changed("fit", state.model.number);
  if (
    changed(
      "tags",
      location.hash,
      state.tags.map((tag) => [tag.id, tag.name]),
    )
  )
    mount();
  else if (isNewFit) mounted.screen.onFit?.();
  drawNavigation();
  drawStatus();
}

function onKey(event) {
  const name = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const handler = mounted.screen.keys?.[name];
  const isUndo = name === "z" && !event.shiftKey;
  if (!handler || event.altKey || ((event.ctrlKey || event.metaKey) && !isUndo)) return;
  if (event.target.closest("input, textarea, select, dialog")) return;
  // Enter and the space bar keep their usual meaning on a control that was reached with Tab.
  if (["Enter", " "].includes(name) && event.target.closest("a, button, summary")) return;
  event.preventDefault();
  // A key held down must not confirm pictures that nobody has seen.
  if (!event.repeat || name.startsWith("Arrow")) handler();
}

async function poll() {
  if (!document.hidden || !state.tags) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

onChange(draw);
addEventListener("keydown", onKey);
addEventListener("hashchange", () => {
  hush();
  scrollTo(0, 0);
  draw();
});
// A click does not leave the focus on a control, so Enter goes on meaning "save".
addEventListener("click", (event) => event.detail && event.target.closest("a, button")?.blur());
poll();
