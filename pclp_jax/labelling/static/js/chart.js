// The estimate by round: a line inside the band of its interval.

import { svg } from "./dom.js";
import { noun } from "./state.js";

const HEIGHT = 220;
const MARGIN = { left: 34, right: 14, top: 10, bottom: 40 };
const TICKS = 5;

/** Round values that span 0 to `end`, about TICKS of them. */
function ticks(end) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, end / TICKS)));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor * TICKS >= end);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => index * step);
}

export function chart(rounds, width) {
  const most = Math.max(...rounds.map((round) => round.labeled));
  const floor = Math.min(80, 10 * Math.floor(Math.min(...rounds.map((round) => round.low)) / 10));
  const x = (labeled) => MARGIN.left + (labeled / most) * (width - MARGIN.left - MARGIN.right);
  const y = (score) => MARGIN.top + ((100 - score) / (100 - floor)) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const points = (field) => rounds.map((round) => `${x(round.labeled)},${y(round[field])}`);
  const last = rounds.at(-1);

  return svg(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${width} ${HEIGHT}`,
      role: "img",
      "aria-label": "The estimated mAP after each round",
    },
    ticks(100 - floor).map((drop) => [
      svg("line", { class: "rule", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(100 - drop), y2: y(100 - drop) }),
      svg("text", { x: MARGIN.left - 8, y: y(100 - drop) + 4, "text-anchor": "end" }, String(100 - drop)),
    ]),
    ticks(most).map((labeled) =>
      svg("text", { x: x(labeled), y: HEIGHT - 22, "text-anchor": "middle" }, String(labeled)),
    ),
    svg("text", { x: x(most / 2), y: HEIGHT - 3, "text-anchor": "middle" }, `${noun}s with answers`),
    svg("polygon", { class: "band", points: [...points("high"), ...points("low").reverse()].join(" ") }),
    svg("line", { class: "whisker", x1: x(last.labeled), x2: x(last.labeled), y1: y(last.low), y2: y(last.high) }),
    svg("polyline", { class: "line", points: points("mAP").join(" ") }),
    rounds.map((round) =>
      svg(
        "circle",
        { cx: x(round.labeled), cy: y(round.mAP), r: 3.5 },
        svg("title", {}, `${round.mAP} mAP with ${round.labeled} ${noun}s`),
      ),
    ),
  );
}
