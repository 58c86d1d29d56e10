// Outcomes over time, as stacked bars. To a keyboard or a screen reader it is a slider over the steps.

import { OUTCOME_NAMES, describe } from "../shared/outcomes.js";
import { h, patch } from "../shared/view.js";
import { badge, clock, count, plural, sum, table, tally } from "./format.js";
import { href } from "./place.js";

const HEIGHT = 100;
const THINNEST = 1.5; // or one failure among thousands would not show
const TICKS = 4;
const STACK = OUTCOME_NAMES.toReversed(); // failures on the baseline, where they are easy to compare

/** Listens on the region, and gives the function from a summary to its content. */
export function chartView(region) {
  let summary;
  let chosenStart = null; // null follows the latest step

  function chosen() {
    const at = summary.steps.findIndex((step) => step.start === chosenStart);
    return at < 0 ? summary.steps.length - 1 : at;
  }
  function choose(at) {
    const start = summary.steps[Math.max(0, at)]?.start ?? null;
    if (start === chosenStart) return;
    chosenStart = start;
    delete region.dataset.held; // the latest summary is drawn, even if its refresh was held back
    patch(region, draw(summary, chosen()));
  }
  function point({ target, clientX }) {
    const box = target.closest(".plot")?.getBoundingClientRect();
    if (box) choose(Math.floor(((clientX - box.left) / box.width) * summary.steps.length));
  }
  region.addEventListener("pointermove", point);
  region.addEventListener("pointerdown", point);
  region.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && choose(Infinity));
  region.addEventListener("keydown", (event) => {
    const moves = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, Home: -Infinity, End: Infinity };
    if (!event.target.matches(".plot") || !(event.key in moves) || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(chosen() + moves[event.key]);
  });
  return (latest) => {
    summary = latest;
    return draw(summary, chosen());
  };
}

function draw({ steps, step_seconds: seconds }, chosen) {
  const day = steps.length * seconds >= 86_400;
  const when = ({ start }) => clock(new Date(start * 1000), { day });
  const top = roundUp(Math.max(...steps.map((step) => tally(step.outcomes).total)));
  const reading = `${when(steps[chosen])} · ${inWords(steps[chosen].outcomes)}`;
  const slider = {
    class: "plot",
    role: "slider",
    tabindex: 0,
    "aria-label": `Replies in steps of ${plural(seconds / 60, "minute")}`,
    "aria-valuemin": 1,
    "aria-valuemax": steps.length,
    "aria-valuenow": chosen + 1,
    "aria-valuetext": reading,
  };
  const bars = h(
    "svg",
    { viewBox: `0 0 ${steps.length} ${HEIGHT}`, preserveAspectRatio: "none" },
    h("rect", { class: "chosen", x: chosen, width: 1, height: HEIGHT }),
    ...[0, HEIGHT / 2, HEIGHT].map((y) => h("line", { x2: steps.length, y1: y, y2: y })),
    ...steps.flatMap((step, at) => stack(step.outcomes, at, top)),
  );
  const ticks = Array.from({ length: TICKS }, (_, at) => when(steps[Math.floor((at * steps.length) / TICKS)]));
  const axis = (name, labels) =>
    h("div", { class: name, "aria-hidden": "true" }, labels.map((label) => h("span", {}, label)));
  const busy = steps.filter((step) => tally(step.outcomes).total).reverse();
  const rows = busy.map((step) => ({ key: step.start, cells: [when(step), inWords(step.outcomes)] }));
  return [
    h("ul", { class: "badges legend" }, legend(steps)),
    h("div", { class: "axes" }, axis("y", [top, top / 2, 0].map(count)), h("div", slider, bars), axis("x", ticks)),
    h("p", { class: "reading", "aria-hidden": "true" }, reading),
    h("details", {}, h("summary", {}, "As a table"), table("Outcomes over time", ["From", "Outcomes"], rows)),
  ];
}

function stack(outcomes, at, top) {
  let y = HEIGHT;
  return STACK.filter((outcome) => outcomes[outcome]).map((outcome) => {
    const height = Math.max(THINNEST, (outcomes[outcome] / top) * HEIGHT);
    y -= height;
    return h("rect", { "data-outcome": outcome, x: at + 0.12, width: 0.76, y, height });
  });
}

function legend(steps) {
  return OUTCOME_NAMES.map((outcome) => {
    const total = sum(steps.map((step) => step.outcomes[outcome] ?? 0));
    const label = badge(outcome, `${describe(outcome).label} ${count(total)}`);
    const link = h("a", { href: href({ outcome, show: null }), "data-to-list": true }, label);
    return total > 0 && h("li", { "data-key": outcome }, link, !describe(outcome).successful && h("small", { class: "muted" }, describe(outcome).meaning));
  });
}

function inWords(outcomes) {
  const present = OUTCOME_NAMES.filter((outcome) => outcomes[outcome]);
  return present.map((outcome) => `${describe(outcome).label} ${count(outcomes[outcome])}`).join(", ") || "No replies";
}

/** A round number whose half is whole. */
function roundUp(most) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return [1, 2, 3, 4, 6, 8, 10].map((times) => times * unit).find((top) => top >= most && top % 2 === 0);
}
