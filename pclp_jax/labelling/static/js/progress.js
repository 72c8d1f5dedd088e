// Progress: the estimate by round and by tag, whether to stop, and what to do next.

import { oneAtATime } from "./actions.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { count, empty, fill, h, heading, link, number } from "./dom.js";
import { keepingFocus } from "./keyboard.js";
import { noun, place, state, tagById } from "./state.js";

const figure = ({ value, low, high }) =>
  h("td", {}, value ?? "–", value !== null && h("span", { class: "range" }, `${low}–${high}`));

/** `tag.figures` are absent for a tag that is not checked. */
function tagRow(tag) {
  const name = link(
    tag.name,
    place("review", tag.isScarce || tag.needs_noes ? { tag: tag.id } : { tag: tag.id, order: "unsure" }),
    {
      "data-focus": `row ${tag.id}`,
    },
  );
  const { precision, recall, AP } = tag.figures ?? {};
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    h("td", { class: tag.isScarce && tag.yes < tag.no && "scarce" }, number(tag.yes)),
    tag.figures ? [precision, recall, AP].map(figure) : h("td", { colspan: 3, class: "doubt" }, "Not checked"),
    h(
      "td",
      { class: "meter" },
      AP?.value != null && h("i", { "--low": `${AP.low}%`, "--high": `${AP.high}%`, "--value": `${AP.value}%` }),
    ),
  );
}

/** The few things most worth doing. They name the tags that the advice does. `tags` come weakest first. */
function nextSteps(estimate, tags) {
  const scarce = estimate.scarce.slice(0, estimate.named).map(tagById).filter(Boolean);
  const wanted = [...new Set([...scarce, ...state.tags.filter((tag) => tag.needs_noes).slice(0, estimate.named)])];
  const isFinished = estimate.reason === "finished";
  const weakest = tags.find((tag) => tag.figures);
  const steps = [
    estimate.stop ? ["Take away the model and the tags", "take-away"] : [`Label more ${noun}s`, "label"],
    state.mistakes > 0 && [`Check ${count(state.mistakes, "likely mistake")}`, "mistakes"],
    ...(isFinished ? [] : wanted).map((tag) => [
      tag.needs_noes ? `Give some noes for “${tag.name}”` : `Find more examples for “${tag.name}”`,
      place("review", { tag: tag.id }),
    ]),
    !wanted.length &&
      !isFinished &&
      weakest && [`Sharpen the weakest tag, “${weakest.name}”`, place("review", { tag: weakest.id, order: "unsure" })],
  ];
  return steps
    .filter(Boolean)
    .map(([text, where], index) =>
      link(text, where, { class: index ? "button" : "button primary", "data-focus": `step ${where}` }),
    );
}

/** Says which of the tags that are not checked the headline leaves out, and which it counts. */
function footnote(estimate, tags) {
  const unchecked = tags.filter((tag) => !tag.figures);
  const byChance = unchecked.filter((tag) => estimate.by_chance.includes(tag.id)).length;
  return [
    unchecked.length > byChance &&
      ` It leaves out ${count(unchecked.length - byChance, "tag")} that nothing has checked.`,
    byChance > 0 && ` It counts ${count(byChance, "tag")} with only noes as never found.`,
  ];
}

function noEstimate() {
  const text = state.model.number
    ? `The model guesses, and nothing has checked it yet. About twenty ${noun}s, with a yes and a no for some tag, give a first estimate.`
    : `About twenty labelled ${noun}s give a first estimate of how well the rest would be tagged.`;
  return empty("No estimate yet", text, link(`Label ${noun}s`, "label", { class: "button primary" }));
}

function draw(root, estimate) {
  if (!estimate) return fill(root, heading("Progress"), noEstimate());
  const tags = state.tags
    .map((tag) => ({
      ...tag,
      figures: tag.checked ? estimate.classes[tag.id] : null,
      isScarce: estimate.scarce.includes(tag.id),
    }))
    .sort((first, second) => (first.figures?.AP.value ?? -1) - (second.figures?.AP.value ?? -1));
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
          h("b", {}, estimate.mAP),
          " mAP ",
          h("span", { class: "quiet" }, `likely ${estimate.low} to ${estimate.high}`),
        ),
        h(
          "p",
          { class: "quiet small" },
          `Estimated for new ${noun}s like yours. At 100, each tag's ${noun}s rank above all others.`,
          footnote(estimate, tags),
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
}

export function mount(root) {
  let turn = 0;
  async function load() {
    const own = ++turn;
    const { estimate } = await get("progress");
    if (own === turn) keepingFocus(() => draw(root, estimate));
  }
  oneAtATime(root)(load)();
  return { onFit: load };
}
