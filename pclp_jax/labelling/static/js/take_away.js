// Take away: the table of all tags, XMP sidecars, the model, and the command that trains on these answers.

import { oneAtATime } from "./actions.js";
import { address, ask, get, request } from "./api.js";
import { button, count, fill, h, heading, number, select } from "./dom.js";
import { recall, remember } from "./memory.js";
import { hasTexts, noun, state, tagById } from "./state.js";

const FORMATS = [
  ["csv", "Download CSV"],
  ["xlsx", "Excel"],
  ["jsonl", "JSON Lines"],
];
const PRECISIONS = [0, 0.8, 0.9, 0.95, 0.99];
const WITHHELD = {
  unchecked: "Not checked, for want of a yes or a no",
  precision: "Your answers cannot support this precision",
  unlearned: "Not learned yet",
};

function command(text) {
  const copy = (event) => navigator.clipboard.writeText(text).then(() => (event.target.textContent = "Copied"));
  return h("div", { class: "command" }, h("code", {}, text), button("Copy", copy));
}

/** `controls(run)` gives its buttons. `run(work)` is a click's handler, and shows what `work` resolves to. */
function card(title, text, controls) {
  const result = h("div", { class: "result", role: "status" });
  const element = h("div", { class: "card" });
  const run = (work) =>
    oneAtATime(element)(async () => {
      fill(result, h("p", { class: "busy" }, "Working"));
      fill(result, await work().catch((failure) => h("p", { class: "problem" }, failure.message)));
    });
  return fill(
    element,
    h("h2", {}, title),
    h("p", { class: "quiet" }, text),
    h("div", { class: "row" }, controls(run)),
    result,
  );
}

async function download(format, choices) {
  const table = await request(address(`/api/export/all_labels.${format}`, choices), { slow: true });
  const file = h("a", { href: URL.createObjectURL(table), download: `all_labels.${format}` });
  file.click();
  URL.revokeObjectURL(file.href);
  return h("p", { class: "done" }, `✓ Downloaded ${file.download}`);
}

async function writeSidecars(body) {
  const { written, failed, problems } = await ask("export/xmp", { body, slow: true });
  if (!failed)
    return h(
      "p",
      { class: "done" },
      written ? `✓ Wrote ${count(written, "sidecar")}` : "There was nothing new to write.",
    );
  const outcome = `${count(failed, "sidecar")} could not be written, and ${written ? number(written) : "none"} could.`;
  return [outcome, ...problems, failed > problems.length && "…"].map(
    (text) => text && h("p", { class: "problem" }, text),
  );
}

async function saveModel(body) {
  const { folder, predict } = await ask("export/model", { body, slow: true });
  return [h("p", { class: "done" }, `✓ Saved in ${folder}. To tag other ${noun}s with it:`), command(predict)];
}

function summary({ given, guessed, unsure, tags }) {
  const withheld = Object.entries(WITHHELD).map(([reason, text]) => {
    const names = tags.filter((tag) => tag.withheld === reason).map((tag) => tagById(tag.id)?.name);
    return names.length > 0 && h("p", { class: "notice" }, `No guesses for ${names.join(", ")}. ${text}.`);
  });
  const onTrust = tags
    .filter((tag) => !tag.withheld && tagById(tag.id)?.checked === false)
    .map((tag) => tagById(tag.id).name);
  return [
    h(
      "p",
      {},
      h("b", {}, count(given + guessed, "tag")),
      ` will be written: ${number(given)} of yours and ${number(guessed)} of the model's.`,
      unsure > 0 && ` What you marked unsure (${number(unsure)}) is written as unknown.`,
    ),
    withheld,
    onTrust.length > 0 && h("p", { class: "notice" }, `Guessed, but not checked: ${onTrust.join(", ")}.`),
  ];
}

function notes() {
  return [
    state.features.stage !== "ready" &&
      `Not every ${noun} has its features yet, and those without get no predicted tags.`,
    state.set_aside > 0 &&
      `Your table marks ${count(state.set_aside, noun)} for testing or validation. Those are not on this page, nor in these files.`,
    state.unreadable > 0 && `${count(state.unreadable, noun)} could not be read, and got no predicted tags.`,
    state.empty > 0 && `This page and these files leave out ${count(state.empty, "empty text")}.`,
    state.gone > 0 &&
      `${count(state.gone, `answered ${noun}`)} could not be found${hasTexts ? ", or changed" : ""}. The answers are kept in case they return.`,
  ].map((note) => note && h("p", { class: "notice" }, note));
}

export function mount(root) {
  const choices = recall("export", { precision: state.precision, unchecked: false });
  const [remarks, outlook, training] = [
    h("div", { class: "result" }),
    h("div", { class: "outlook", role: "status" }),
    h("div"),
  ];
  const predicted = h("input", { type: "checkbox", checked: true });
  let turn = 0;

  async function preview() {
    const own = ++turn;
    fill(remarks, notes());
    const found = await get("export", choices, { slow: true }).catch((failure) => ({ failure }));
    if (own !== turn) return;
    fill(outlook, found.failure ? h("p", { class: "problem" }, found.failure.message) : summary(found));
    if (found.train && found.train !== training.querySelector("code")?.textContent)
      fill(training, command(found.train));
  }

  function choose(change) {
    remember("export", Object.assign(choices, change));
    for (const result of root.querySelectorAll(".card .result")) fill(result);
    fill(training);
    fill(outlook, h("p", { class: "busy" }, `Fitting the model to every ${noun}`));
    preview();
  }

  const precisions = [...new Set([...PRECISIONS, choices.precision])].sort().map((value) => {
    const share = value.toLocaleString("en", { style: "percent", maximumFractionDigits: 2 });
    return [value, value ? `Aim for ${share} right` : "Balanced with recall"];
  });
  const unchecked = h("input", {
    type: "checkbox",
    checked: choices.unchecked,
    onchange: () => choose({ unchecked: unchecked.checked }),
  });
  const canGuessUnchecked = state.tags.some((tag) => !tag.checked && (state.uses_names || tag.yes > 0));
  fill(
    root,
    heading(
      "Take away",
      `Your answers always win over the model's. Your ${noun}s and your own table are never changed.`,
    ),
    remarks,
    h(
      "div",
      { class: "card" },
      h("h2", {}, "The model's tags"),
      select("Precision", precisions, choices.precision, (value) => choose({ precision: Number(value) })),
      canGuessUnchecked && h("label", { class: "tick" }, unchecked, "Guess the tags that are not checked too"),
      outlook,
    ),
    card(
      "The table of all tags",
      `A row for each ${noun}: its tags, whether you or the model gave them, and each tag's probability.`,
      (run) =>
        FORMATS.map(([format, text], index) =>
          button(
            text,
            run(() => download(format, choices)),
            { class: !index && "primary" },
          ),
        ),
    ),
    !hasTexts &&
      card(
        "XMP sidecars",
        "A small file beside each picture, from which photo managers read keywords. Tags that were written from here are brought up to date, and all else in a sidecar is kept.",
        (run) => [
          button(
            "Write sidecars",
            run(() => writeSidecars({ ...choices, predicted: predicted.checked })),
          ),
          h("label", { class: "tick" }, predicted, "With the model's tags too"),
        ],
      ),
    card("The model", "The one that gives these tags, with every answer so far.", (run) =>
      button(
        "Save the model",
        run(() => saveModel(choices)),
      ),
    ),
    h(
      "div",
      { class: "card" },
      h("h2", {}, "Train from the command line"),
      h("p", { class: "quiet" }, "This fits the same model. Any other method can take your answers as its labels too."),
      training,
    ),
  );
  choose({});
  return { onFit: preview };
}
