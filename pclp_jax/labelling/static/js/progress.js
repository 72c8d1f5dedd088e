// Progress: the estimate by round and by tag, whether to stop, and what to do next.

import { oneAtATime } from "./actions.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { count, empty, fill, h, heading, link, number } from "./dom.js";
import { place, state } from "./state.js";

const STEPS_FOR_TAGS = 2;

const rounded = (value) => (value == null ? "–" : String(Math.round(value)));

const figure = ({ value, low, high }) =>
  h("td", {}, rounded(value), value != null && h("span", { class: "range" }, `${rounded(low)}–${rounded(high)}`));

function tagRow(tag) {
  const { value, low, high } = tag.AP;
  return h(
    "tr",
    {},
    h(
      "th",
      { scope: "row" },
      link(tag.name, place("review", { tag: tag.id, order: tag.scarce ? "likely" : "unsure" })),
    ),
    h(
      "td",
      { class: tag.scarce && "scarce", title: tag.scarce && "Too few examples to trust these figures" },
      number(tag.positives),
    ),
    figure(tag.precision),
    figure(tag.recall),
    figure(tag.AP),
    h(
      "td",
      { class: "meter" },
      value != null && h("i", { "--low": `${low}%`, "--high": `${high}%`, "--value": `${value}%` }),
    ),
  );
}

/** The few things most worth doing, as [text, place]. `tags` come weakest first. */
function nextSteps(estimate, tags) {
  const scarce = tags.filter((tag) => tag.scarce).slice(0, STEPS_FOR_TAGS);
  const steps = [
    estimate.stop ? ["Take away the model and the tags", "take-away"] : ["Label more pictures", "label"],
    state.mistakes > 0 && [`Check ${count(state.mistakes, "likely mistake")}`, "mistakes"],
    ...scarce.map((tag) => [`Find more examples for “${tag.name}”`, place("review", { tag: tag.id })]),
    !scarce.length &&
      estimate.reason !== "finished" && [
        `Sharpen the weakest tag, “${tags[0].name}”`,
        place("review", { tag: tags[0].id, order: "unsure" }),
      ],
  ];
  return steps
    .filter(Boolean)
    .map(([text, where], index) => link(text, where, { class: index ? "button" : "button primary" }));
}

function unchecked() {
  const text = state.model.number
    ? "The model guesses from the tags' names, and nothing has checked it yet. About twenty pictures give a first estimate."
    : "About twenty labelled pictures give a first estimate of how well the rest would be tagged.";
  return empty("No estimate yet", text, link("Label pictures", "label", { class: "button primary" }));
}

export function mount(root) {
  const load = oneAtATime(root)(async () => {
    const { estimate, tags } = await get("progress");
    if (!estimate) return void fill(root, heading("Progress"), unchecked());
    tags.sort((first, second) => (first.AP.value ?? 0) - (second.AP.value ?? 0));
    const plot = h("div");
    const titles = ["Tag", "Examples", "Precision", "Recall", "AP"];
    fill(
      root,
      heading("Progress"),
      h(
        "div",
        { class: "pair" },
        h(
          "div",
          { class: "card verdict", "data-stop": String(estimate.stop) },
          h("h2", {}, "Can I stop?"),
          h("p", {}, estimate.advice),
          h("div", { class: "steps" }, nextSteps(estimate, tags)),
        ),
        h(
          "div",
          { class: "card" },
          h(
            "p",
            { class: "score" },
            h("b", {}, rounded(estimate.mAP)),
            " mAP ",
            h("span", { class: "quiet" }, `likely ${rounded(estimate.low)} to ${rounded(estimate.high)}`),
          ),
          h(
            "p",
            { class: "quiet small" },
            "Estimated for new pictures like those in this folder. At 100, each tag's pictures rank above all others.",
          ),
          plot,
        ),
      ),
      h(
        "div",
        { class: "card" },
        h("h2", {}, "By tag, weakest first"),
        h(
          "p",
          { class: "quiet small" },
          "Precision: how many of the model's tags are right. Recall: how many of the true ones it finds. Small figures are 90% intervals.",
        ),
        h(
          "table",
          {},
          h(
            "thead",
            {},
            h(
              "tr",
              {},
              titles.map((title) => h("th", { scope: "col" }, title)),
              h("td", { class: "meter" }),
            ),
          ),
          h("tbody", {}, tags.map(tagRow)),
        ),
      ),
    );
    fill(plot, chart(estimate.history, plot.clientWidth));
  });
  load();
  return { onFit: load };
}
