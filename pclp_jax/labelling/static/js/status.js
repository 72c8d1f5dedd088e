// The status in the header, and the banner that says what is wrong.

import { complain } from "./actions.js";
import { ask, NO_ANSWER } from "./api.js";
import { button, changes, count, fill, h, number } from "./dom.js";
import { noun, refresh, state } from "./state.js";

const LATE_MILLISECONDS = 2500;
const RESTART = "If it has stopped, run “pclp label” again and open the address that it prints. This tab then goes on.";

const element = (id) => document.getElementById(id);
const statusChanged = changes();
const troubleChanged = changes();
const isLate = (since) => since !== null && performance.now() - since > LATE_MILLISECONDS;

function activity() {
  const { stage, done, total } = state.features;
  if (stage === "loading") return "Loading the backbone";
  if (stage === "computing") return `Features: ${number(done)} of ${number(total)}`;
  return state.model.fitting ? "Learning" : null;
}

function tally() {
  if (!state.labeled) return count(state.pictures, noun);
  const inPart = state.in_part ? ` (${number(state.in_part)} of them in part)` : "";
  return `${number(state.labeled)} of ${number(state.pictures)} labelled${inPart}`;
}

export function drawStatus() {
  const { stage, done, total } = state.features;
  const busy = activity();
  const bar = Object.assign(element("features"), { hidden: !["loading", "computing"].includes(stage), max: total });
  if (stage === "computing") bar.value = done;
  else bar.removeAttribute("value");
  element("folder").textContent = state.folder;
  document.title = `${state.folder} · pclp label`;
  if (!statusChanged(busy, tally())) return;
  fill(element("status"), busy && h("span", { class: "busy" }, busy), h("span", { class: "tally" }, tally()));
}

/** What is wrong with the server or the folder, or null. */
function absence() {
  const saving = state.unconfirmed.size
    ? "Your last step may or may not be saved. It is sent again until the server says, so keep this tab open."
    : "What was shown as saved is on disk.";
  if (state.offline && state.offline.status !== NO_ANSWER) return `${state.offline.message} ${saving}`;
  if (state.offline || [state.waitingSince, ...state.unconfirmed.values()].some(isLate))
    return `The server does not answer. ${saving} ${RESTART}`;
  return state.away ? `The folder “${state.folder}” cannot be reached. The page goes on when it is back.` : null;
}

export function drawTrouble() {
  const [away, problem] = [absence(), state.features?.error ?? state.model?.error];
  if (!troubleChanged(away, problem)) return;
  const retry = () => ask("retry", { body: {} }).then(refresh, (failure) => complain(failure.message));
  const contents =
    away ??
    (problem && [
      `There are no new guesses: ${problem} Your answers are still being saved. `,
      button("Try again", retry),
    ]);
  fill(element("trouble"), contents).hidden = !contents;
}
