// One question, "does this picture have this tag?", as the screens Label and Review both hold it.

import { button, h, percent } from "./dom.js";

const VALUES = { yes: 1, no: 0, unsure: null };
const BUTTONS = [
  ["yes", "Yes"],
  ["no", "No"],
  ["unsure", "?"],
];

export class Choice {
  /** `entry` is the server's: the saved `value`, `unsure`, and the model's `probability` and `guess`. */
  constructor(picture, tag, entry) {
    Object.assign(this, { picture, tag, was: entry.value });
    this.answer = entry.unsure ? "unsure" : ({ 1: "yes", 0: "no" }[entry.value] ?? null);
    this.believe(entry);
  }

  believe({ probability, guess }) {
    Object.assign(this, { probability, guess });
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
    if (this.answer || this.probability == null) return "";
    return this.guess ? `guess ${percent(this.probability)}` : percent(this.probability);
  }

  get flipped() {
    return this.outcome === "yes" ? "no" : "yes";
  }

  get mark() {
    return { picture: this.picture, tag: this.tag, value: VALUES[this.outcome], was: this.was };
  }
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
export function paint(element, choice) {
  element.dataset.state = choice.state;
  element.querySelector(".belief").textContent = choice.note;
  for (const each of element.querySelectorAll("[data-answer]"))
    each.ariaPressed = String(each.dataset.answer === choice.answer);
}
