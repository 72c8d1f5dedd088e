// Take away: the table of all tags, XMP sidecars, the model, and the command that trains on these answers.

import { oneAtATime } from "./actions.js";
import { address, get, post, request } from "./api.js";
import { button, count, fill, h, heading } from "./dom.js";
import { state } from "./state.js";

const FORMATS = [
  ["csv", "Download CSV"],
  ["xlsx", "Excel"],
  ["jsonl", "JSON Lines"],
];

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

async function download(format) {
  const response = await request(address(`/api/export/all_labels.${format}`));
  const file = h("a", { href: URL.createObjectURL(await response.blob()), download: `all_labels.${format}` });
  file.click();
  URL.revokeObjectURL(file.href);
  return h("p", { class: "done" }, `✓ Downloaded ${file.download}`);
}

async function writeSidecars(predicted) {
  const { written, problems } = await post("export/xmp", { predicted });
  return [
    h("p", { class: "done" }, written ? `✓ Wrote ${count(written, "sidecar")}` : "There was nothing new to write."),
    problems.map((problem) => h("p", { class: "problem" }, problem)),
  ];
}

async function saveModel() {
  const { folder, predict } = await post("export/model");
  return [h("p", { class: "done" }, `✓ Saved in ${folder}. To tag other pictures with it:`), command(predict)];
}

export function mount(root) {
  const predicted = h("input", { type: "checkbox", checked: true });
  const training = h("div");
  const notes = [
    state.features.stage !== "ready" &&
      "Not every picture has its features yet, and those without get no predicted tags.",
    state.set_aside > 0 &&
      `${count(state.set_aside, "picture")} that your table marks for testing or validation are not on this page, nor in these files.`,
    state.unreadable > 0 && `${count(state.unreadable, "picture")} could not be read, and got no predicted tags.`,
    state.gone > 0 &&
      `${count(state.gone, "answered picture")} could not be found. The answers are kept in case they return.`,
  ];
  fill(
    root,
    heading(
      "Take away",
      "Your answers always win over the model's. Your pictures and your own table are never changed.",
    ),
    notes.map((note) => note && h("p", { class: "notice" }, note)),
    card(
      "The table of all tags",
      "A row for each picture: its tags, whether you or the model gave them, and each tag's probability.",
      (run) =>
        FORMATS.map(([format, text], index) =>
          button(
            text,
            run(() => download(format)),
            { class: !index && "primary" },
          ),
        ),
    ),
    card(
      "XMP sidecars",
      "A small file beside each picture, from which photo managers read keywords. What a sidecar already holds is kept, so tags are added and never taken out.",
      (run) => [
        button(
          "Write sidecars",
          run(() => writeSidecars(predicted.checked)),
        ),
        h("label", { class: "tick" }, predicted, "With the model's tags too"),
      ],
    ),
    card("The model", "The one that made these guesses, with every answer so far.", (run) =>
      button("Save the model", run(saveModel)),
    ),
    h(
      "div",
      { class: "card" },
      h("h2", {}, "Train from the command line"),
      h("p", { class: "quiet" }, "Your answers are one file, which any method can take as its labels."),
      training,
    ),
  );
  get("export").then(({ train }) => fill(training, command(train)));
}
