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
    ...(data.details ? [`the whole data set: ${data.details}`] : []),
    ...(data.digits ? [`numbers have ${data.digits} digits`] : []),
  ];
}

export function cellInWords({ name, source, uncertainty, count, doubt, estimated, failed }, at) {
  const [value, error, runs] = [name, uncertainty, count].map((array) => slice(array, at)[0]);
  const is = (...names) => marked(names, at)(0);
  const hasValue = !Number.isNaN(value);
  const origin = runs > 1 ? `${runs} simulations` : runs > 0 ? "one simulation" : source;
  const following = data.followers.flatMap((one) => {
    const [place] = slice(one.array, at);
    return place < 0 ? [] : [named(one, place)];
  });
  const notes = [
    hasValue && origin && `from ${origin}`,
    hasValue && is(estimated) && "as an estimate",
    is(...failed) && (hasValue ? "though some of this cell's work failed" : "failed"),
    is(doubt) && "theory in doubt",
  ];
  return [
    [...varying.map((axis) => named(axis, at[axis.name])), ...following].join(", "),
    `${name} = ${short(value)}` + (hasValue && !Number.isNaN(error) ? ` ± ${short(error, 2)}` : ""),
    notes.filter(Boolean).join(", ") || (hasValue ? "" : "missing"),
  ].filter(Boolean);
}

export function asPython({ variable, x, y, at }) {
  const { dims } = data.arrays[variable.name];
  const fixed = data.axes.filter((axis) => dims.includes(axis.name) && axis !== x && axis !== y);
  const listed = (name) => fixed.map((axis) => name(axis) + axis.code[at[axis.name]]).join(", ");
  const given = fixed.every((axis) => axis.keyword)
    ? listed((axis) => `${axis.keyword}=`)
    : `{${listed((axis) => `${axis.key}: `)}}`;
  return data.code + variable.code + (given && `.sel(${given})`);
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
  const coordinates = [...data.selected, ...data.axes, ...data.followers];
  const rows = [[...coordinates.map((one) => one.heading), ...header].map(quoted)];
  const following = data.followers.map((one) => slice(one.array, at, x, y));
  const width = x.values.length;
  columns[0].forEach((_, cell) => {
    const here = { ...at, [x.name]: cell % width, [y.name]: Math.floor(cell / width) };
    const places = [
      ...data.selected.map(() => 0),
      ...data.axes.map((axis) => here[axis.name]),
      ...following.map((values) => values[cell]),
    ];
    const spelled = coordinates.map((one, i) =>
      (one.scale === "labels" ? quoted : String)(one.csv[places[i]] ?? ""),
    );
    rows.push([...spelled, ...columns.map((values) => written(values[cell]))]);
  });
  return rows.map((row) => `${row.join(",")}\n`).join("");
}
