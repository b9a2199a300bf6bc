// Makes the page's controls, and draws what they choose.
// Users' text goes only into text nodes and onto the canvas, so it is never taken for HTML.

import { axes, data, NO_AXIS, unpack } from "arrays";
import { drawCurves, drawGuides, drawMap, part } from "figures";
import { spelled } from "scales";
import { asCsv, asPython, cellInWords, fixedInWords, varying } from "words";

const $ = (id) => document.getElementById(id);
const isLabelled = (axis) => axis.scale === "labels";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The map begins with the two longest axes of numbers, through the middle of the others.
const [x = NO_AXIS, y = NO_AXIS] = varying.toSorted(
  (a, b) => isLabelled(a) - isLabelled(b) || b.values.length - a.values.length,
);
const middle = data.axes.map((axis) => [axis.name, isLabelled(axis) ? 0 : axis.values.length >> 1]);
const state = { variable: data.variables[0], x, y, at: Object.fromEntries(middle) };
let drawnMap; // what decided the last map, which a move within it leaves as it is

function showWords() {
  const { variable, x, y, at } = state;
  $("meaning").textContent = variable.meaning;
  $("cell").textContent = cellInWords(variable, at).join(" · ");
  $("code").textContent = asPython(state);
  $("best-key").hidden = !variable.is_to_be_minimised;
  const key = (className, text) => element("li", {}, element("i", { className }), text);
  const label = ({ name, only_where, errors }) =>
    name + (only_where ? " by simulation" : "") + (errors ? " ± standard error" : "");
  $("series").replaceChildren(
    ...variable.series.map((one) => key(one.look, label(one))),
    ...(variable.series.some((one) => one.doubt) ? [key("cross", "theory in doubt")] : []),
  );
  $("tooltip").hidden = true; // until the pointer moves again
  [$("x").value, $("y").value] = [x.name, y.name];
  for (const axis of varying) {
    const input = $(`axis-${axis.name}`);
    input.value = at[axis.name];
    if (!isLabelled(axis))
      input.ariaValueText = input.previousSibling.value = spelled(axis, at[axis.name]);
  }
}

async function draw() {
  document.body.ariaBusy = "true";
  const { variable } = state;
  const { uncertainty, count, doubt, estimated, failed, series } = variable;
  const ofCurves = series.flatMap((one) => [one.name, one.errors, one.doubt, one.only_where]);
  const ofCells = [
    uncertainty,
    count,
    doubt,
    estimated,
    ...failed,
    ...data.followers.map((one) => one.array),
  ];
  await Promise.all([...new Set([...ofCells, ...ofCurves])].map(unpack));
  if (variable !== state.variable) return; // A later call draws the newer one.
  showWords();
  const { x, y, at } = state;
  const others = { ...at, [x.name]: 0, [y.name]: 0 };
  const map = JSON.stringify([variable.name, x.name, y.name, others, innerWidth, innerHeight]);
  if (map !== drawnMap) {
    const { caption, remark } = drawMap(state);
    [$("map-caption").textContent, $("clipped").textContent, drawnMap] = [caption, remark, map];
  }
  drawGuides(state);
  for (const [name, axis, other] of [
    ["along-x", x, y],
    ["along-y", y, x],
  ]) {
    $(`${name}-figure`).hidden = axis === NO_AXIS;
    if (axis !== NO_AXIS) $(`${name}-caption`).textContent = drawCurves(name, state, axis, other);
  }
  document.body.ariaBusy = "false";
}

function addControl(axis) {
  const id = `axis-${axis.name}`;
  const input = isLabelled(axis)
    ? element("select", { id }, ...axis.values.map((label, i) => new Option(label, i)))
    : element("input", { id, type: "range", min: 0, max: axis.values.length - 1 });
  input.oninput = () => {
    state.at[axis.name] = Number(input.value);
    draw();
  };
  $("controls").append(element("label", { htmlFor: id }, axis.title, element("output"), input));
}

function fillSide(side, other) {
  $(side).append(...varying.map((axis) => new Option(axis.title, axis.name)));
  $(side).parentElement.hidden = varying.length < 2;
  $(side).oninput = () => {
    const chosen = axes[$(side).value];
    if (chosen === state[other]) state[other] = state[side];
    state[side] = chosen;
    draw();
  };
}

function cellUnder(event) {
  const { el, frame } = Bokeh.index.get_one(part("map"));
  const corner = el.getBoundingClientRect();
  const i = Math.round(frame.x_scale.invert(event.clientX - corner.left));
  const j = Math.round(frame.y_scale.invert(event.clientY - corner.top));
  const { x, y, at } = state;
  const isInside = i >= 0 && i < x.values.length && j >= 0 && j < y.values.length;
  return isInside && document.body.ariaBusy === "false"
    ? { ...at, [x.name]: i, [y.name]: j }
    : null;
}

function hover(event) {
  const [at, tip] = [cellUnder(event), $("tooltip")];
  tip.hidden = !at;
  if (!at) return;
  tip.textContent = cellInWords(state.variable, at).join("\n");
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
}

$("fixed").textContent = fixedInWords().join(" · ");
$("variable").append(...data.variables.map(({ name }, i) => new Option(name, i)));
$("variable").oninput = () => {
  state.variable = data.variables[$("variable").value];
  draw();
};
fillSide("x", "y");
fillSide("y", "x");
varying.forEach(addControl);
$("download").onclick = () => {
  const href = URL.createObjectURL(new Blob([asCsv(state)], { type: "text/csv" }));
  element("a", { href, download: `${state.variable.name}.csv` }).click();
};
await Promise.all(data.figures.map((item) => Bokeh.embed.embed_item(item)));
// The controls do all that a click does, so the keyboard need not stop at a figure.
for (const plot of document.querySelectorAll(".plot > *")) plot.inert = true;
$("map").onpointermove = hover;
$("map").onpointerleave = () => ($("tooltip").hidden = true);
$("map").onclick = (event) => {
  state.at = cellUnder(event) ?? state.at;
  draw();
};
onresize = draw;
await draw();
