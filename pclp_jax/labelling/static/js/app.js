// The frame around the screens: navigation, and which of them is shown.
//
// A screen is a module whose `mount(root, parameters, visit)` fills `root`. `visit` numbers the entry of the browser's
// history, and is the same again after going back. The module may export `SHORTCUTS`, and `mount` may return:
//   keys        a handler for each key's name
//   onFit       called when a new model is ready
//   onState     called whenever the server has said how things stand
//   onLeave     called before the screen goes
//   followsTags true if it need not be mounted again when the tags change

import { hush } from "./actions.js";
import * as browse from "./browse.js";
import { changes, fill, h, link, number } from "./dom.js";
import { isTyping, keepingFocus, listenToKeys, showKeys } from "./keyboard.js";
import * as label from "./label.js";
import { recall, remember } from "./memory.js";
import * as mistakes from "./mistakes.js";
import * as progress from "./progress.js";
import * as review from "./review.js";
import * as start from "./start.js";
import { onChange, refresh, state } from "./state.js";
import { drawStatus, drawTrouble } from "./status.js";
import * as tags from "./tags.js";
import * as takeAway from "./take_away.js";
import { retryThumbnails } from "./tile.js";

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
const [navigationChanged, fitChanged, reachChanged] = [changes(), changes(), changes()];
const tagNames = () => JSON.stringify(state.tags.map((tag) => [tag.id, tag.name]));
let mounted = { name: null, screen: {} };

/** The screen that the address asks for, or null for Start. */
function wantedScreen() {
  const wanted = location.hash.slice(1).split("?")[0];
  const name = Object.hasOwn(SCREENS, wanted) ? wanted : "label";
  return state.tags.length || (name === "tags" && state.removed.length) ? name : null;
}

/** Numbers a new entry of the browser's history, and notes whether the one before it is this page's too. */
function numberVisit(canGoBack) {
  if (history.state) return;
  remember("visits", recall("visits", 0) + 1);
  history.replaceState({ visit: recall("visits"), canGoBack }, "");
}

function mount() {
  mounted.screen.onLeave?.();
  if (location.hash !== mounted.hash) scrollTo(0, 0);
  const name = wantedScreen();
  const root = h("section", { class: name ?? "start" });
  const parameters = new URLSearchParams(location.hash.split("?")[1]);
  keepingFocus(() => {
    fill(element("screen"), root);
    const screen = (name ? SCREENS[name][1] : start).mount(root, parameters, history.state.visit) ?? {};
    mounted = { name, root, screen, hash: location.hash, tags: tagNames() };
  });
}

function needsMounting() {
  if (location.hash !== mounted.hash || wantedScreen() !== mounted.name) return true;
  // What is typed would otherwise go on as commands, and what is being saved would be shown as unsaved.
  const canWait = isTyping() || state.unconfirmed.size > 0;
  return tagNames() !== mounted.tags && !mounted.screen.followsTags && !canWait;
}

function drawNavigation() {
  if (!navigationChanged(mounted.name, state.mistakes)) return;
  const isSameScreen = element("nav").querySelector("[aria-current]")?.hash === `#${mounted.name}`;
  const items = Object.entries(SCREENS).map(([name, [title]]) => {
    const badge = name === "mistakes" && state.mistakes > 0 && h("span", { class: "badge" }, number(state.mistakes));
    return link([title, badge], name, { "aria-current": name === mounted.name && "page", "data-focus": name });
  });
  const draw = () => fill(element("nav"), mounted.name ? items : []);
  // After a change of screen the focus leaves the link, so that Enter is the screen's.
  if (isSameScreen) keepingFocus(draw);
  else draw();
}

function draw() {
  drawTrouble();
  // Between a change of address and its event, the new entry has no number yet.
  if (!state.tags || !history.state) return;
  const isNewFit = fitChanged(state.model.number, state.offline?.status);
  if (needsMounting()) mount();
  else {
    mounted.screen.onState?.();
    if (isNewFit) mounted.screen.onFit?.();
  }
  if (reachChanged(state.offline?.status, state.away, state.missing) && !state.offline && !state.away)
    retryThumbnails();
  drawNavigation();
  drawStatus();
}

function listKeys() {
  const [title, module] = SCREENS[mounted.name] ?? ["Start", start];
  showKeys(`The keys of ${title}`, module.SHORTCUTS);
}

async function poll() {
  if (!document.hidden || !state.tags) await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

history.scrollRestoration = "manual";
numberVisit(false);
onChange(draw);
listenToKeys(() => ({ ...mounted.screen.keys, "?": listKeys }));
element("keys").addEventListener("click", listKeys);
addEventListener("hashchange", () => {
  numberVisit(true);
  hush();
  draw();
});
addEventListener("pagehide", () => mounted.screen.onLeave?.());
// A server that hangs gives no event.
setInterval(drawTrouble, POLL_MILLISECONDS / 2);
poll();
