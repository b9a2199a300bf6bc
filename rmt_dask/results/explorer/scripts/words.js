// What the reader has chosen, as text: a cell in words, and a slice as Python and as CSV.

import { data, marked, slice } from "arrays";
import { named, short } from "scales";

export const varying = data.axes.filter((axis) => axis.values.length > 1);

export function fixedInWords() {
  const fixed = [...data.axes.filter((axis) => !varying.includes(axis)), ...data.selected];
  const seeds = Object.entries(data.seeds).filter(([, count]) => count > 1);
  return [
    ...fixed.map((axis) => named(axis, 0)),
    ...seeds.map(([dim, count]) => `means over ${count} ${dim.replace("_", " ")}s`),
    ...(data.digits ? [`numbers have ${data.digits} digits`] : []),
  ];
}

export function cellInWords({ name, source, uncertainty, count, doubt, estimated, failed }, at) {
  const [value, error, runs] = [name, uncertainty, count].map((array) => slice(array, at)[0]);
  const is = (...names) => marked(names, at)(0);
  const hasValue = !Number.isNaN(value);
  const origin = runs > 1 ? `${runs} simulations` : runs > 0 ? "one simulation" : source;
  const notes = [
    hasValue && origin && `from ${origin}`,
    hasValue && is(estimated) && "as an estimate",
    is(...failed) && "failed",
    is(doubt) && "theory in doubt",
  ];
  return [
    varying.map((axis) => named(axis, at[axis.name])).join(", "),
    `${name} = ${short(value)}` + (hasValue && !Number.isNaN(error) ? ` ± ${short(error, 2)}` : ""),
    notes.filter(Boolean).join(", ") || (hasValue ? "" : "missing"),
  ].filter(Boolean);
}

export function asPython({ variable, x, y, at }) {
  const chosen = [];
  for (const axis of data.axes) {
    if (!data.arrays[variable.name].dims.includes(axis.name)) continue;
    if (axis !== x && axis !== y) chosen.push(`${axis.name}=${axis.code[at[axis.name]]}`);
    else if (axis.is_narrowed) chosen.push(`${axis.name}=[${axis.code.join(", ")}]`);
  }
  return variable.code + (chosen.length ? `.sel(${chosen.join(", ")})` : "");
}

export function asCsv({ variable, x, y, at }) {
  const quoted = (text) => `"${text.replaceAll('"', '""')}"`;
  const written = (value) => {
    if (!Number.isFinite(value)) return Number.isNaN(value) ? "" : value > 0 ? "inf" : "-inf";
    return data.digits ? Number(value.toPrecision(data.digits)) : value;
  };
  const arrays = [variable.name, variable.uncertainty].filter(Boolean);
  const columns = arrays.map((name) => slice(name, at, x, y));
  const header = [variable.heading, `${variable.heading}_uncertainty`].slice(0, arrays.length);
  const rows = [[...data.axes.map((axis) => axis.name), ...header].map(quoted)];
  const width = x.values.length;
  columns[0].forEach((_, cell) => {
    const here = { ...at, [x.name]: cell % width, [y.name]: Math.floor(cell / width) };
    const place = data.axes.map((axis) =>
      (axis.scale === "labels" ? quoted : String)(axis.csv[here[axis.name]]),
    );
    rows.push([...place, ...columns.map((values) => written(values[cell]))]);
  });
  return rows.map((row) => `${row.join(",")}\n`).join("");
}
