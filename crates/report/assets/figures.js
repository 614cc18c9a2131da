
// Unpacks each figure, and gives it a plot, a legend and a read-out. Text only ever goes in as text.

function unpack(packed) {
  if ("step" in packed) return Float64Array.from({ length: packed.count }, (_, i) => packed.first + i * packed.step);
  const text = atob(packed.f32 ?? packed.f64);
  const bytes = new Uint8Array(text.length).map((_, i) => text.charCodeAt(i));
  return Float64Array.from(new ("f32" in packed ? Float32Array : Float64Array)(bytes.buffer));
}

function prepare(figure) {
  const { x, y, thresholds, markers, regions } = figure.guides;
  const column = (axis, packed) => packed && unpack(packed).map((value) => toPlot(axis, value));
  const rules = (axis, all) => all.map(([at, label]) => [toPlot(axis, at), label]).filter(([at]) => !Number.isNaN(at));
  let next = 0;
  for (const series of figure.series) {
    series.x = column(x, series.x);
    for (const part of ["y", "low", "high"]) series[part] = column(y, series[part]);
    const colour = series.style.colour ?? next++;
    series.colour = NAMED_COLOURS[colour] ?? PALETTE[colour % PALETTE.length];
    const gap = series.x.reduce((gap, at, i) => Math.min(gap, Math.abs(at - series.x[i - 1]) || gap), Infinity);
    series.spacing = series.style.shape !== "bars" ? 0 : Number.isFinite(gap) ? gap : 1;
  }
  figure.thresholds = rules(y, thresholds);
  figure.markers = rules(x, markers);
  figure.regions = regions.map(([from, to, label]) => [toPlot(x, from), toPlot(x, to), label]);
  const labels = [...new Set(regions.map((region) => region[2]))];
  figure.regionColours = new Map(labels.map((label, i) => [label, REGION_COLOURS[i % REGION_COLOURS.length]]));
  if (figure.heat) paintHeat(Object.assign(figure.heat, { values: unpack(figure.heat.values) }));
}

// The least and the greatest of what `feed` passes on.
function extent(feed) {
  const ends = [Infinity, -Infinity];
  feed((value) => {
    if (value < ends[0]) ends[0] = value;
    if (value > ends[1]) ends[1] = value;
  });
  return ends;
}

function xRange(figure) {
  const ends = extent((take) => {
    for (const { x, spacing } of figure.series) for (const at of x) take(at - spacing / 2), take(at + spacing / 2);
    for (const [at] of figure.markers) take(at);
    if (figure.heat) take(figure.heat.x.from), take(figure.heat.x.to);
  });
  const atEdge = (at) => at === ends[0] || at === ends[1];
  const crowded = figure.markers.some(([at]) => atEdge(at)) || figure.series.some(({ style, x }) => style.shape === "points" && x.some(atEdge));
  return fit(figure.guides.x, ends, crowded ? 0.02 : 0);
}

function yRange(figure, from, to) {
  if (figure.heat) return [figure.heat.y.from, figure.heat.y.to];
  const ends = extent((take) => {
    for (const { x, y, low, high, spacing } of figure.series.filter((series) => !series.hidden)) {
      if (spacing && !figure.guides.y.log) take(0);
      for (let i = 0; i < x.length; i++) {
        if (x[i] >= from - spacing && x[i] <= to + spacing) take(y?.[i]), take(low?.[i]), take(high?.[i]);
      }
    }
    for (const [at] of figure.thresholds) take(at);
  });
  return fit(figure.guides.y, ends, 0.06);
}

// Describes the value nearest to the pointer.
function readOut(plot, figure, left, top) {
  const { x: xAxis, y: yAxis } = figure.guides;
  const named = (axis, units, digits) => `${axis.label || "at"}: ${formatUnits(axis, units, digits)}`;
  if (figure.heat) {
    const { x, y, values, label } = figure.heat;
    const cell = (side, units) => Math.min(side.count - 1, Math.max(0, Math.floor((units - side.from) / side.step)));
    const [column, row] = [cell(x, plot.posToVal(left, "x")), cell(y, plot.posToVal(top, "y"))];
    const value = values[row * x.count + column];
    const place = [named(xAxis, x.from + (column + 0.5) * x.step, 8), named(yAxis, y.from + (row + 0.5) * y.step, 8)];
    return [`${label}: ${Number.isNaN(value) ? "none" : formatNumber(value, 4)}`, ...place].join("\n");
  }
  const [from, to] = [plot.posToVal(left - 30, "x"), plot.posToVal(left + 30, "x")];
  let best = { distance: Infinity };
  for (const series of figure.series.filter((series) => !series.hidden)) {
    const ys = series.y ?? series.high ?? [];
    for (let i = 0; i < ys.length; i++) {
      if (!(series.x[i] >= from - series.spacing && series.x[i] <= to + series.spacing)) continue;
      const distance = Math.hypot(plot.valToPos(series.x[i], "x") - left, plot.valToPos(ys[i], "y") - top);
      if (distance < best.distance) best = { distance, series, i };
    }
  }
  if (!best.series) return "";
  const { series: { style, x, y, low, high }, i } = best;
  const ends = low && high && [low[i], high[i]].filter(Number.isFinite).map((end) => formatUnits(yAxis, end, 4));
  return [style.name, y && named(yAxis, y[i], 5), ends?.join(" to "), named(xAxis, x[i], 8)].filter(Boolean).join("\n");
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function fillLegend(legend, figure, redraw) {
  const entry = (tag, shape, colour, ...[after, before]) => {
    const element = add(legend, tag);
    element.append(before ?? "");
    add(element, "span", { className: `swatch ${shape}` }).style.setProperty("--colour", colour);
    element.append(after);
    return element;
  };
  const names = [...new Set(figure.series.map((series) => series.style.name).filter(Boolean))];
  for (const name of figure.series.length > 1 ? names : []) {
    const group = figure.series.filter((series) => series.style.name === name);
    const { style, colour, y } = group[0];
    const button = entry("button", y ? (style.dashed ? "dashed" : style.shape) : "band", y ? colour : `${colour}80`, name);
    button.onclick = () => {
      for (const series of group) series.hidden = !series.hidden;
      button.ariaPressed = !group[0].hidden;
      redraw();
    };
  }
  for (const [label, colour] of figure.regionColours) if (label) entry("span", "band", colour, label);
  if (figure.heat) {
    const { stops, range, label } = figure.heat;
    const gradient = `linear-gradient(to right, ${stops.map((stop) => `rgb(${stop})`)})`;
    entry("span", "scale", gradient, formatNumber(range[1], 3), `${label}:\u2002${formatNumber(range[0], 3)}`);
  }
  if (figure.heat?.thinned || figure.series.some((series) => series.thinned)) {
    add(legend, "em", { textContent: "thinned to the extremes of each stretch" });
  }
}

function mount(holder, figure) {
  prepare(figure);
  const { x, y } = figure.guides;
  const inGrid = holder.closest(".grid") !== null;
  const height = Math.min(760, Math.max(inGrid ? 220 : figure.heat ? 340 : 290, 15 * y.categories.length + 60));
  const wholeX = !x.log && figure.series.every((series) => series.x.every(Number.isInteger));
  const onGrid = (side) => !figure.heat || figure.heat[side].step >= 1;
  const full = xRange(figure);
  const tip = add(holder, "div", { className: "tip" });
  const showTip = (plot) => {
    const { left, top } = plot.cursor;
    tip.textContent = left >= 0 ? readOut(plot, figure, left, top) : "";
    const leftwards = left > plot.over.clientWidth / 2;
    tip.style.left = `${plot.over.offsetLeft + left + (leftwards ? -14 - tip.offsetWidth : 14)}px`;
    tip.style.top = `${plot.over.offsetTop + top + 10}px`;
  };
  const options = {
    width: holder.clientWidth,
    height,
    padding: [10, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { dist: 4 } },
    scales: {
      x: { time: false },
      y: {
        dir: figure.heat && y.categories.length ? -1 : 1,
        // uPlot's own copy of the x range is not yet updated when it asks for that of y.
        range: (plot) => yRange(figure, ...(figure.zoom ?? full)),
      },
    },
    axes: [axisOptions(x, true, wholeX && onGrid("x")), axisOptions(y, false, Boolean(figure.heat) && onGrid("y"))],
    series: [{}, { paths: () => null, points: { show: false } }],
    hooks: { draw: [(plot) => drawFigure(plot, figure)], setCursor: [showTip] },
  };
  options.scales.x.range = (_, from, to) => (figure.zoom = [from, to]);
  // uPlot keeps the axes and the zoom. The series have x values of their own, so it gets only their ends.
  const plot = new uPlot(options, [full, [0, 1]], holder);
  fillLegend(holder.nextElementSibling, figure, () => plot.setScale("x", { min: figure.zoom[0], max: figure.zoom[1] }));
  const resize = (width) => width > 0 && width !== plot.width && plot.setSize({ width, height });
  new ResizeObserver(() => requestAnimationFrame(() => resize(holder.clientWidth))).observe(holder);
  addEventListener("beforeprint", () => resize(inGrid ? 326 : 680));
  addEventListener("afterprint", () => resize(holder.clientWidth));
}

const figures = JSON.parse(document.getElementById("figures").textContent);
document.querySelectorAll(".plot").forEach((holder, index) => mount(holder, figures[index]));
