// The page's data, which contents.py describes, and slices of its arrays.
// A cell `at` gives an index for the name of each axis.

export const data = JSON.parse(document.getElementById("data").textContent);
export const axes = Object.fromEntries(data.axes.map((axis) => [axis.name, axis]));
// This stands in for a side of the map where the results have fewer than two axes.
export const NO_AXIS = { name: "", title: "", scale: "labels", values: [""], places: [0] };

// Undoes packing.py: the deflation, the planes of bytes, the folded signs and two differences.
async function words(text) {
  const letters = atob(text);
  const packed = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) packed[i] = letters.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const n = bytes.length / 4;
  const found = new Int32Array(n);
  for (let i = 0, step = 0, word = 0; i < n; i++) {
    const folded =
      bytes[i] | (bytes[n + i] << 8) | (bytes[2 * n + i] << 16) | (bytes[3 * n + i] << 24);
    step = (step + ((folded >>> 1) ^ -(folded & 1))) | 0;
    found[i] = word = (word + step) | 0;
  }
  return found;
}

export async function unpack(name) {
  const array = data.arrays[name];
  if (!array || array.values) return;
  const upper = await words(array.upper);
  const lower = array.lower && (await words(array.lower));
  const both = new Int32Array(2 * upper.length);
  for (let i = 0; i < upper.length; i++) {
    both[2 * i] = lower ? lower[i] : 0;
    both[2 * i + 1] = upper[i] << array.shift;
  }
  array.strides = {};
  let stride = 1;
  for (const dim of array.dims.toReversed()) {
    array.strides[dim] = stride;
    stride *= axes[dim].values.length;
  }
  array.values = new Float64Array(both.buffer);
}

// Returns an array's values through a cell, row after row. No name gives NaN.
export function slice(name, at, x = NO_AXIS, y = NO_AXIS) {
  const [columns, rows] = [x.values.length, y.values.length];
  const found = new Float64Array(columns * rows);
  if (!name) return found.fill(NaN);
  const { dims, values, strides } = data.arrays[name];
  const others = dims.filter((dim) => dim !== x.name && dim !== y.name);
  const start = others.reduce((sum, dim) => sum + at[dim] * strides[dim], 0);
  const [across, up] = [strides[x.name] ?? 0, strides[y.name] ?? 0];
  for (let j = 0; j < rows; j++) {
    for (let i = 0; i < columns; i++) found[j * columns + i] = values[start + i * across + j * up];
  }
  return found;
}

// Returns a test of whether any of these arrays marks a cell of a slice.
export function marked(names, ...where) {
  const each = names.filter(Boolean).map((name) => slice(name, ...where));
  return (cell) => each.some((marks) => marks[cell] > 0);
}

// Returns the index of the least finite value, or -1.
export function least(values) {
  let best = -1;
  values.forEach((value, i) => {
    if (Number.isFinite(value) && (best < 0 || value < values[best])) best = i;
  });
  return best;
}
