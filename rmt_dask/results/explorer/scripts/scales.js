// Scales, ticks and the spelling of numbers. Bokeh draws on linear axes, and gets the logarithms
// where those suit, so that one figure serves any variable and any axis.

const CHARACTER = 7; // pixels across a tick's label
const LINE = 22; // pixels between labels, one above another
const WIDE = 30; // the ratio of two ends, from which a scale is logarithmic
const DEEPEST = 6; // the decades that a scale goes down, unless its least value is what matters
const MOST_NAMED = 9; // values of an axis that each get a tick

export const range = (count) => [...Array(count).keys()];

export function short(value, digits = 4) {
  if (Number.isNaN(value)) return "no value";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  if (Number.isInteger(value) && (size < 1e5 || (size < 1e7 && value % 1e5))) return String(value);
  const rounded = Number(value.toPrecision(digits));
  return size < 1e-3 || size >= 1e5 ? rounded.toExponential().replace("+", "") : String(rounded);
}

// An axis gets as many digits as it takes to tell its values apart.
export function spelled(axis, i) {
  const inDigits = (digits) => axis.values.map((value) => short(Number(value), digits));
  const areDistinct = (texts) => new Set(texts).size === texts.length;
  axis.texts ??=
    axis.scale === "labels"
      ? axis.values
      : inDigits([4, 6, 9].find((digits) => areDistinct(inDigits(digits))) ?? 17);
  return axis.texts[i];
}

export const named = (axis, i) => `${axis.name} = ${spelled(axis, i)}`;

// Returns the function `to` that places a value, and the places of the ends and of the median.
export function scaleOf(arrays, isError) {
  const step = Math.ceil(arrays[0].length / 2000); // since a sample's median is good enough
  const sample = [];
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    values.forEach((value, i) => {
      if (!Number.isFinite(value)) return;
      low = Math.min(low, value);
      high = Math.max(high, value);
      if (i % step === 0) sample.push(value);
    });
  }
  if (low > high) [low, high] = [0, 1];
  const isLog = low > 0 && (isError || high > WIDE * low);
  const isDeeper = isLog && !isError && low < high / 10 ** DEEPEST;
  if (isDeeper) low = high / 10 ** DEEPEST;
  const to = isLog ? Math.log10 : (value) => value;
  const median = sample.sort((a, b) => a - b)[sample.length >> 1] ?? high;
  return { isLog, isDeeper, to, low: to(low), high: to(high), median: to(median) };
}

// Returns a place and a label for each round number between two places.
export function roundTicks(low, high, isLog) {
  const [first, last] = isLog ? [10 ** low, 10 ** high] : [low, high];
  const slack = (end) => 1e-9 * Math.abs(end);
  const isWithin = (value) => value >= first - slack(first) && value <= last + slack(last);
  let values = [];
  for (const multiples of isLog ? [[1], [1, 3], [1, 2, 5]] : []) {
    const decades = range(Math.ceil(high - low) + 2).map((k) => 10 ** (Math.floor(low) + k));
    const candidates = decades.flatMap((decade) => multiples.map((m) => m * decade));
    if (values.length < 3) values = candidates.filter(isWithin);
  }
  if (values.length >= 3) return values.map((value) => [Math.log10(value), short(value)]);
  const unit = 10 ** Math.floor(Math.log10((last - first) / 6));
  const step = unit * [1, 2, 5, 10].find((m) => (last - first) / (m * unit) <= 6.5);
  values = range(8).map((k) => (Math.ceil(first / step) + k) * step);
  // Twelve digits tell close ticks apart, and hide the rounding of that product.
  return values
    .filter(isWithin)
    .map((value) => [isLog ? Math.log10(value) : value, short(value, 12)]);
}

export function axisTicks(axis) {
  const own = axis.places.map((place, i) => [place, spelled(axis, i)]);
  if (axis.scale === "labels" || own.length <= MOST_NAMED) return own;
  const isLog = axis.scale === "log";
  const isApart = (_, i) =>
    axis.values[i] === "Infinity" || (isLog && Number(axis.values[i]) === 0);
  const usual = axis.places.filter((place, i) => !isApart(place, i));
  const round = roundTicks(usual[0], usual.at(-1), isLog);
  return [...own.filter(isApart), ...round].sort((a, b) => a[0] - b[0]);
}

// Keeps every so many ticks, and shortens long labels, until none touches its neighbour.
export function setTicks(guide, ticks, pixelsPerUnit, isAcross) {
  const span = ticks.length > 1 ? ticks.at(-1)[0] - ticks[0][0] : 0;
  const gap = (span * pixelsPerUnit) / Math.max(ticks.length - 1, 1);
  const longest = isAcross ? Math.max(Math.floor(gap / CHARACTER) - 1, 9) : 16;
  const half = (longest - 1) >> 1; // Long labels often differ only at one end.
  const cut = (text) =>
    text.length > longest ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
  const room = (a, b) => (isAcross ? (CHARACTER * (a.length + b.length + 2)) / 2 : LINE);
  const [places, labels] = [[], []];
  for (const [place, text] of ticks.toReversed()) {
    if (places.length && (places[0] - place) * pixelsPerUnit < room(labels[0], cut(text))) continue;
    places.unshift(place);
    labels.unshift(cut(text));
  }
  guide.formatter.args = { places, labels };
  guide.ticker.ticks = places;
}
