// Draws what a change of nodes would do under one distribution.

import { html, svg } from "./dom.js";
import { colour, count, percent } from "./format.js";

const DOTS = { across: 33, down: 6 };

/**
 * @param {RemapResult} result
 * @param {RemapReport} report
 * @param {number} hot how many of the followed keys are hot ones, which come first
 */
export function outcome(result, report, hot) {
  const keys = result.paths.map((path, i) => ({ ...path, key: report.followed[i], moves: path.from !== path.to }));
  const dots = keys.slice(0, DOTS.across * DOTS.down).map(({ key, from, to, moves }, i) =>
    svg(
      "circle",
      {
        cx: 5 + 10 * (i % DOTS.across),
        cy: 5 + 10 * Math.floor(i / DOTS.across),
        r: 3.6,
        ...(moves && { fill: colour(to) }),
      },
      svg("title", {}, moves ? `${key}: ${from} → ${to}` : `${key} stays on ${from}`),
    ),
  );
  const listed = (hot > 0 ? keys.slice(0, hot) : keys).filter((key) => key.moves);
  const wasteful = result.moved > 1.25 * report.least + 0.01;
  return html(
    "div",
    { class: result.current ? "outcome current" : "outcome" },
    html(
      "div",
      { class: "heading" },
      html("h3", {}, result.distribution),
      result.current && html("span", { class: "pill blue" }, "In use"),
      html(
        "span",
        { class: `moved ${wasteful ? "bad" : "good"}` },
        percent(result.moved),
        html("span", { class: "quiet" }, " move"),
      ),
    ),
    svg("svg", { class: "dots", viewBox: `0 0 ${10 * DOTS.across} ${10 * DOTS.down}`, "aria-hidden": "true" }, ...dots),
    html("p", { class: "quiet" }, `Busiest node: ${result.busiest.toFixed(2)}× its fair share`),
    html(
      "details",
      { class: "quiet" },
      html("summary", {}, `${count(listed.length)} of ${hot > 0 ? `${hot} hot` : `${keys.length} sample`} keys move`),
      html(
        "ul",
        { class: "scroll" },
        ...listed.map(({ key, from, to }) => html("li", {}, html("code", {}, key), ` ${from} → ${to}`)),
      ),
    ),
  );
}
