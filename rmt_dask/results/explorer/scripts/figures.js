// Fills the Bokeh figures of figures.py with a slice. Each function returns its figure's caption.

import { data, least, marked, NO_AXIS, slice } from "arrays";
import { axisTicks, named, range, roundTicks, scaleOf, setTicks, short } from "scales";

const MOST_MARKS = 60; // points or crosses on a curve
const PEAK = 2; // the decades above its median, at which a curve of errors is cut off
const BORDERS = { map: 170, curves: 110, height: 65 }; // pixels that ticks and titles take

export const part = (name) =>
  Bokeh.documents.map((doc) => doc.get_model_by_name(name)).find(Boolean);
const clamped = (value, low, high) => Math.min(Math.max(value, low), high);

function setLines(name, lines) {
  part(name).data = { xs: lines.map(([xs]) => xs), ys: lines.map(([, ys]) => ys) };
}

function setPoints(name, points) {
  part(name).data = { x: points.map(([x]) => x), y: points.map(([, y]) => y) };
}

// Covers the marked cells with one rectangle for each run of them in a row.
function setRuns(name, isMarked, columns, rows) {
  const [left, right, bottom, top] = [[], [], [], []];
  for (let j = 0; j < rows; j++) {
    for (let i = 0; i < columns; i++) {
      if (!isMarked(j * columns + i)) continue;
      left.push(i - 0.5);
      while (i + 1 < columns && isMarked(j * columns + i + 1)) i++;
      right.push(i + 0.5);
      bottom.push(j - 0.5);
      top.push(j + 0.5);
    }
  }
  part(name).data = { left, right, bottom, top };
}

function setAxis(name, { isAcross, start, end, ticks, title = "" }) {
  const plot = part(name);
  const { clientWidth, clientHeight } = document.getElementById(name);
  const pixels = isAcross
    ? clientWidth - (BORDERS[name] ?? BORDERS.curves)
    : clientHeight - BORDERS.height;
  const [guide] = isAcross ? plot.below : plot.left;
  (isAcross ? plot.x_range : plot.y_range).setv({ start, end });
  setTicks(guide, ticks, pixels / (end - start), isAcross);
  guide.axis_label = title.replaceAll("$", "$\u200b"); // or Bokeh would look for TeX
}

// The map's cells are equally large, so a tick goes between the indices of its neighbours.
function setSide(axis, isAcross) {
  const { places, title } = axis;
  const toIndex = (place) => {
    const next = Math.max(
      places.findIndex((one) => one >= place - 1e-9),
      1,
    );
    return next - (places[next] - place) / (places[next] - places[next - 1]);
  };
  const ticks =
    axis === NO_AXIS ? [] : axisTicks(axis).map(([place, text]) => [toIndex(place), text]);
  setAxis("map", { isAcross, start: -0.5, end: places.length - 0.5, ticks, title });
}

// Returns the values as places on the colour bar, and a remark if some lie beyond its end.
function setColours(values, isError) {
  let { isLog, isDeeper, to, low, high, median } = scaleOf([values], isError);
  // The better half of the cells gets half the colours, which a peak would otherwise take.
  const isCut = isError && isLog && median > low && 2 * median - low < high;
  if (isCut) high = 2 * median - low;
  const isSigned = !isLog && low < 0 && high > 0;
  if (isSigned) [low, high] = [Math.min(low, -high), Math.max(high, -low)];
  if (high - low <= 1e-9 * Math.abs(high)) {
    const margin = 0.05 * (Math.abs(high) || 1);
    [low, high] = [low - margin, high + margin];
  }
  const palette = data.palettes[isSigned ? "signed" : isError ? "errors" : "plain"];
  part("bar").color_mapper.setv({ low, high, palette });
  const pixels = document.getElementById("map").clientHeight - BORDERS.height;
  setTicks(part("bar"), roundTicks(low, high, isLog), pixels / (high - low), false);
  const places = values.map((value) => clamped(to(value), low, high));
  const remark = isCut || isDeeper ? `colours end at ${short(10 ** (isCut ? high : low), 3)}` : "";
  return { places, remark };
}

// A cell without a value may be better still, so the reader hears of those.
function leastInWords(values, best, place) {
  const unknown = values.filter(Number.isNaN).length;
  return (
    `least ${short(values[best])} at ${place}` + (unknown ? ` (${unknown} without a value)` : "")
  );
}

export function drawMap({ variable, x, y, at }) {
  const [columns, rows] = [x.values.length, y.values.length];
  const values = slice(variable.name, at, x, y);
  const { places, remark } = setColours(values, variable.is_to_be_minimised);
  const { ndarray } = Bokeh.require("core/util/ndarray");
  const image = ndarray(places, { dtype: "float64", shape: [rows, columns] });
  part("map cells").data = { image: [image], dw: [columns], dh: [rows] };
  setSide(x, true);
  setSide(y, false);
  setRuns("map doubt", marked([variable.doubt], at, x, y), columns, rows);
  const hasFailed = marked(variable.failed, at, x, y);
  setRuns("map failed", (cell) => hasFailed(cell) && Number.isNaN(values[cell]), columns, rows);
  const best = variable.is_to_be_minimised ? least(values) : -1;
  const place = [best % columns, Math.floor(best / columns)];
  setPoints("map best", best < 0 ? [] : [place]);
  if (best < 0 || x === NO_AXIS) return { caption: variable.name, remark };
  const where = [x, y]
    .filter((axis) => axis !== NO_AXIS)
    .map((axis, side) => named(axis, place[side]));
  return {
    caption: `${variable.name}: ${leastInWords(values, best, where.join(", "))}`,
    remark,
  };
}

export function drawGuides({ x, y, at }) {
  const [i, j] = [at[x.name], at[y.name]];
  const upright = [
    [i, i],
    [-0.5, y.values.length],
  ];
  const level = [
    [-0.5, x.values.length],
    [j, j],
  ];
  setLines(
    "map guides",
    [upright, level].filter((_, side) => [x, y][side] !== NO_AXIS),
  );
}

// Returns the ends of the curves' vertical axis, and a function that places a value on it.
function setHeights(name, series, isError) {
  // The scale takes the error bars in, but for one that reaches far down.
  const ends = series.flatMap(({ values, errors }) =>
    [-1, 1].map((sign) =>
      values.map((value, i) => value + sign * Math.min(errors[i], Math.abs(value) / 2)),
    ),
  );
  const { isLog, to, low, high, median } = scaleOf(
    [...series.map((one) => one.values), ...ends],
    isError,
  );
  const highest = isLog && isError ? Math.min(high, median + PEAK) : high;
  const margin =
    0.08 * (highest - low) > 1e-9 * Math.abs(highest)
      ? 0.08 * (highest - low)
      : 0.05 * (Math.abs(highest) || 1);
  const [start, end] = [low - margin, highest + margin];
  setAxis(name, { isAcross: false, start, end, ticks: roundTicks(start, end, isLog) });
  // An infinite value then gives a line that leaves the frame.
  const height = (value) =>
    clamped(to(isLog ? Math.max(value, 0) : value), start - 20 * margin, end + 20 * margin);
  return { start, end, height };
}

export function drawCurves(name, { variable, at }, axis, other) {
  const series = variable.series.map(({ name, look, errors, doubt, only_where }) => {
    const isKept = only_where ? marked([only_where], at, axis) : () => true;
    const values = slice(name, at, axis).map((value, i) => (isKept(i) ? value : NaN));
    return { look, values, errors: slice(errors, at, axis), isDoubted: marked([doubt], at, axis) };
  });
  const looking = (look) => series.filter((one) => one.look === look);
  const { start, end, height } = setHeights(name, series, variable.is_to_be_minimised);
  const xs = axis.places;
  const isJoined = axis.scale !== "labels";
  const edge = (xs.at(-1) - xs[0]) * (isJoined ? 0.03 : 0.5 / (xs.length - 1));
  const across = { start: xs[0] - edge, end: xs.at(-1) + edge, ticks: axisTicks(axis) };
  setAxis(name, { isAcross: true, title: axis.title, ...across });
  const here = xs[at[axis.name]];
  setLines(`${name} guides`, [
    [
      [here, here],
      [start, end],
    ],
  ]);

  const all = range(xs.length);
  const few = all.filter((i) => i % Math.ceil(xs.length / MOST_MARKS) === 0);
  const points = (values, indices) => indices.map((i) => [xs[i], height(values[i])]);
  // A value without a neighbour would make no line, so it gets a dash.
  const lone = (values) =>
    all.filter((i) => !isJoined || [i - 1, i + 1].every((k) => Number.isNaN(values[k] ?? NaN)));
  for (const look of ["solid", "dashed", "dotted"]) {
    const lines = looking(look).map(({ values }) => [xs, Array.from(values, height)]);
    setLines(`${name} ${look}`, isJoined ? lines : []);
    setPoints(
      `${name} lone ${look}`,
      looking(look).flatMap(({ values }) => points(values, lone(values))),
    );
  }
  for (const look of ["points", "dots"]) {
    setPoints(
      `${name} ${look}`,
      looking(look).flatMap(({ values }) => points(values, few)),
    );
  }
  const bar = (i, value, error) => [
    [xs[i], xs[i]],
    [height(value - error), height(value + error)],
  ];
  setLines(
    `${name} bars`,
    series.flatMap(({ values, errors }) =>
      few
        .filter((i) => errors[i] > 0 && Number.isFinite(values[i]))
        .map((i) => bar(i, values[i], errors[i])),
    ),
  );
  setPoints(
    `${name} doubt`,
    series.flatMap(({ values, isDoubted }) => points(values, few.filter(isDoubted))),
  );

  const own = slice(variable.name, at, axis);
  const best = variable.is_to_be_minimised ? least(own) : -1;
  setPoints(`${name} best`, points(own, best < 0 ? [] : [best]));
  const through = other === NO_AXIS ? `Along ${axis.name}` : `At ${named(other, at[other.name])}`;
  return best < 0 ? through : `${through}: ${leastInWords(own, best, named(axis, best))}`;
}
