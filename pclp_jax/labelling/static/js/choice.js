// One question, "does this picture have this tag?", as the screens Label and Review both hold it.

import { complain } from "./actions.js";
import { button, h, percent } from "./dom.js";
import { recall, remember } from "./memory.js";
import { state } from "./state.js";

// Nobody has reacted to a guess that changed less than this long ago.
const REACTION_MILLISECONDS = 300;
const VALUES = { yes: 1, no: 0, unsure: null };
const BUTTONS = [
  ["yes", "Yes"],
  ["no", "No"],
  ["unsure", "?"],
];

/** The answers that were given on one screen and are not saved yet. Each is {picture, tag, answer, saved}. */
export class Ticks {
  constructor(screen) {
    this.name = `ticks ${screen}`;
  }

  /** A yes follows its tag into a merge, where it outweighs a tick of the other tag. */
  get all() {
    const ticks = recall(this.name, []);
    const isMerged = (tick) => tick.answer === "yes" && tick.tag in state.heirs;
    const moved = ticks.filter(isMerged).map((tick) => ({ ...tick, tag: state.heirs[tick.tag] }));
    return [...moved, ...ticks.filter((tick) => !isMerged(tick))];
  }

  /** Removes the ticks of these {picture, tag} pairs, and adds `others`. */
  replace(entries, others = []) {
    const isKept = (tick) => !entries.some(({ picture, tag }) => picture === tick.picture && tag === tick.tag);
    remember(this.name, [...this.all.filter(isKept), ...others]);
  }

  put(...ticks) {
    this.replace(ticks, ticks);
  }
}

export class Choice {
  /** `entry` is the server's. A tick among `ticks` is taken up, unless another answer has `overtaken` it. */
  constructor(picture, tag, entry, ticks) {
    const saved = entry.unsure ? "unsure" : ({ 1: "yes", 0: "no" }[entry.value] ?? null);
    Object.assign(this, { picture, tag, ticks, saved, answer: saved, changedAt: -Infinity });
    Object.assign(this, { probability: entry.probability, guess: entry.guess, ruled: entry.ruled });
    const tick = ticks.all.find((each) => each.picture === picture && each.tag === tag);
    if (tick?.saved === saved) this.answer = tick.answer;
    else if (tick) {
      this.overtaken = tick.answer !== saved && tick.answer;
      ticks.replace([this]);
    }
  }

  /** Takes the model's newer view. `guess` is null if it has none, and `probability` if the tag is not checked. */
  believe({ probability, guess, ruled }) {
    if (Boolean(guess) !== Boolean(this.guess))
      Object.assign(this, { earlierGuess: this.seenGuess, changedAt: performance.now() });
    Object.assign(this, { probability, guess, ruled });
  }

  /** The guess that a key pressed now was meant for. */
  get seenGuess() {
    return performance.now() - this.changedAt < REACTION_MILLISECONDS ? this.earlierGuess : this.guess;
  }

  /** Goes back on a guess that came too late to be seen, unless a rule made it. */
  keepToWhatWasSeen() {
    if (!this.ruled) Object.assign(this, { guess: this.seenGuess, changedAt: -Infinity });
  }

  /** Takes the person's answer. With none, the tag is flipped. */
  give(answer) {
    const wasOn = this.answer ? this.answer === "yes" : this.seenGuess;
    this.answer = answer ?? (wasOn ? "no" : "yes");
    this.ticks.put(this.tick);
  }

  get tick() {
    return { picture: this.picture, tag: this.tag, answer: this.answer, saved: this.saved };
  }

  get isTicked() {
    return this.answer !== this.saved;
  }

  /** What saving would record: the person's answer, or else the guess. */
  get outcome() {
    return this.answer ?? (this.guess ? "yes" : "no");
  }

  /** The `data-state` that styles it. A guess never looks like an answer. */
  get state() {
    return this.answer ?? (this.guess ? "guess" : "open");
  }

  get note() {
    if (this.answer || this.guess === null) return "";
    if (this.ruled) return this.guess ? "by a rule" : "ruled out";
    if (this.probability === null) return this.guess ? "guess, not checked" : "not checked";
    return this.guess ? `guess ${percent(this.probability)}` : percent(this.probability);
  }

  get mark() {
    const was = this.saved === "unsure" ? "unsure" : (VALUES[this.saved] ?? null);
    return { picture: this.picture, tag: this.tag, value: VALUES[this.outcome], was };
  }
}

/** Says in words where another tab's answers, now in `theirs`, differ from `mine`. `name(choice)` names an entry. */
export function differences(mine, theirs, name) {
  const differing = theirs.flatMap((choice) => {
    const own = mine.find((each) => each.picture === choice.picture && each.tag === choice.tag);
    const differs = own && own.saved !== choice.saved && own.outcome !== choice.saved;
    return differs ? [`${name(choice)} is ${choice.saved ?? "open"}, and you had ${own.outcome}`] : [];
  });
  return differing.length ? ` Its answers are shown now: ${differing.join("; ")}.` : "";
}

/** Says which ticks have given way to answers that were saved meanwhile, if any have. */
export function reportOvertaken(choices, name) {
  const lost = choices.filter((choice) => choice.overtaken);
  const cases = lost.map(
    (choice) => `${name(choice)} is ${choice.saved ?? "open"}, and you had ticked ${choice.overtaken}`,
  );
  if (lost.length) complain(`Other answers have been saved meanwhile, and are shown: ${cases.join("; ")}.`);
}

/** The buttons for yes, no and unsure. `subject` names them for a screen reader. */
export function answerButtons(subject, onAnswer) {
  const buttons = BUTTONS.map(([answer, text]) =>
    button(text, () => onAnswer(answer), {
      "data-answer": answer,
      "aria-label": `${subject}: ${answer}`,
      title: answer === "unsure" && "Unsure",
    }),
  );
  return h("span", { class: "answers" }, buttons);
}

/** Brings an element that holds a `.belief` and `answerButtons` up to date, in place so that the focus stays. */
export function paint(element, choice, note = choice.note) {
  element.dataset.state = choice.state;
  element.querySelector(".belief").textContent = note;
  for (const each of element.querySelectorAll("[data-answer]"))
    each.ariaPressed = String(each.dataset.answer === choice.answer);
}
