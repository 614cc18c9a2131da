
// Axes. Data is kept in plot units: on a logarithmic axis, those are the values' log10.

const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;

function toPlot(axis, value) {
  const units = axis.log ? Math.log10(value) : value;
  return value !== null && Number.isFinite(units) ? units : NaN;
}

function formatNumber(value, digits) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e10)) return Number(value.toPrecision(digits)).toExponential().replace("+", "");
  const options = Number.isInteger(value) ? {} : { maximumSignificantDigits: digits };
  return (value + 0).toLocaleString("en-US", options);
}

function formatUnits(axis, units, digits) {
  if (axis.categories.length) return axis.categories[Math.round(units)] ?? "";
  return formatNumber(axis.log ? Number((10 ** units).toPrecision(10)) : units, digits);
}

function multiples(step, low, high) {
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: Math.min(count, 500) }, (_, i) => (first + i) * step);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

// At most `room` ticks. `whole` keeps them off fractions, as for samples and counts.
function ticks(axis, low, high, room, whole) {
  const least = (high - low) / room;
  if (axis.categories.length) return multiples(Math.ceil(least), low, high);
  if (!axis.log) return multiples(Math.max(roundStep(least), whole ? 1 : 0), low, high);
  if (high - low < 1) return multiples(roundStep((10 ** high - 10 ** low) / room), 10 ** low, 10 ** high).map(Math.log10);
  if (least > 0.33) return multiples(Math.max(1, roundStep(least)), low, high);
  return multiples(1, low - 1, high)
    .flatMap((decade) => [1, 2, 5].map((factor) => decade + Math.log10(factor)))
    .filter((tick) => tick >= low - 1e-9 && tick <= high + 1e-9);
}

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
const widest = (labels) => labels.reduce((width, label) => Math.max(width, ruler.measureText(label).width), 0);
const shorten = (label) => (label.length > 32 ? `${label.slice(0, 31)}…` : label);

function axisOptions(axis, horizontal, whole) {
  const named = axis.categories.length > 0;
  const spacing = horizontal ? (named ? widest(axis.categories.map(shorten)) + 10 : 70) : named ? 14 : axis.log ? 24 : 32;
  const splits = (plot, _, low, high) => {
    const pixels = horizontal ? plot.width - 80 : plot.height - 60;
    return ticks(axis, low, high, Math.max(2, pixels / spacing), whole);
  };
  return {
    label: axis.label || undefined,
    labelSize: 20,
    labelFont: FONT,
    font: FONT,
    stroke: "#566272",
    gap: 3,
    // The splits are ours, but uPlot draws no axis unless it finds an increment that it likes.
    incrs: [5],
    space: 0,
    splits,
    values: (_, splits) => splits.map((tick) => shorten(formatUnits(axis, tick, 10))),
    size: horizontal ? 24 : (_, labels) => Math.max(34, Math.ceil(widest(labels ?? [])) + 12),
    grid: { show: !named, stroke: "#edf0f3", width: 1 },
    ticks: { stroke: "#c3cad3", width: 1, size: 4 },
    border: { show: true, stroke: "#c3cad3", width: 1 },
  };
}

// The ends of an axis that shows [low, high], with a margin where the view has not fixed them.
function fit(axis, [low, high], margin) {
  const [min, max] = [toPlot(axis, axis.min), toPlot(axis, axis.max)];
  if (low > high) [low, high] = [0, 1];
  if (!Number.isNaN(min)) low = min;
  if (!Number.isNaN(max)) high = max;
  if (!(high > low)) {
    const half = Math.abs(low) * 0.05 || 0.5;
    return Number.isNaN(min) ? [high - half, high + half] : [low, low + 2 * half];
  }
  const space = (high - low) * margin;
  const floor = low === 0 && !axis.log;
  return [Number.isNaN(min) && !floor ? low - space : low, Number.isNaN(max) ? high + space : high];
}
