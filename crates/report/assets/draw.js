
// Marks on a figure's canvas. `view` holds the canvas, its plot area and the maps from plot units to pixels.

const PALETTE = ["#1f6fb5", "#e08214", "#1b9e77", "#8e5bb5", "#c2487d", "#3aa6c9", "#8c6d31", "#6b8e23", "#39407d", "#666"];
const NAMED_COLOURS = { alarm: "#cf2e25", clear: "#238b50", caution: "#d99400", muted: "#98a2ae" };
const REGION_COLOURS = ["#f2b13c38", "#1f6fb526", "#1b9e7729", "#8e5bb529"];
const ONE_SIDED = [[250, 251, 253], [190, 216, 238], [84, 154, 204], [40, 78, 160], [40, 14, 78]];
const TWO_SIDED = [[24, 70, 140], [120, 174, 214], [250, 250, 250], [238, 146, 116], [160, 22, 36]];

// Calls `visit(first, end)` on each run of indices where `isValue` holds.
function eachRun(count, isValue, visit) {
  for (let first = 0; first < count; first++) {
    let end = first;
    while (end < count && isValue(end)) end++;
    if (end > first) visit(first, end);
    first = end;
  }
}

// A run's vertices, as [x, lowest, highest, last] in pixels, with those in one pixel column merged.
function columns(view, xs, ys, first, end) {
  const merged = [];
  for (let i = first; i < end; i++) {
    if (xs[i + 1] < view.from || xs[i - 1] > view.to) continue;
    const [x, y, last] = [view.x(xs[i]), view.y(ys[i]), merged.at(-1)];
    if (last && Math.abs(x - last[0]) < 1) last.splice(1, 3, Math.max(last[1], y), Math.min(last[2], y), y);
    else merged.push([x, y, y, y]);
  }
  return merged;
}

function dot({ ctx, ratio }, x, y, radius) {
  ctx.moveTo(x + radius * ratio, y);
  ctx.arc(x, y, radius * ratio, 0, 2 * Math.PI);
}

function drawLine(view, { x, y, low, high, style }) {
  const { ctx, ratio } = view;
  if (low && high) {
    // An interval that reaches 0 runs off the bottom of a logarithmic axis.
    const floor = view.log ? low.map((value) => (Number.isNaN(value) ? view.bottom : value)) : low;
    ctx.globalAlpha = y ? 0.18 : 0.45;
    ctx.beginPath();
    eachRun(x.length, (i) => !Number.isNaN(x[i] + floor[i] + high[i]), (first, end) => {
      const upper = columns(view, x, high, first, end).map(([x, , top]) => [x, top]);
      const lower = columns(view, x, floor, first, end).reverse();
      upper.concat(lower).forEach(([x, y], i) => (i ? ctx.lineTo(x, y) : ctx.moveTo(x, y)));
    });
    ctx.fill();
    ctx.globalAlpha = 1;
  }
  if (!y) return;
  const alone = [];
  const shown = x.reduce((count, at) => count + (at >= view.from && at <= view.to), 0);
  ctx.lineWidth = (shown > 400 || style.colour === "muted" ? 1 : 1.75) * ratio;
  ctx.setLineDash(style.dashed ? [6 * ratio, 4 * ratio] : []);
  ctx.beginPath();
  eachRun(x.length, (i) => !Number.isNaN(x[i] + y[i]), (first, end) => {
    const vertices = columns(view, x, y, first, end);
    if (vertices.length === 1) alone.push(vertices[0]);
    vertices.forEach(([x, ...ys], i) => {
      if (i === 0) ctx.moveTo(x, ys[0]);
      for (const y of ys[0] === ys[1] ? [ys[0]] : ys) ctx.lineTo(x, y);
    });
  });
  ctx.stroke();
  ctx.setLineDash([]);
  ctx.beginPath();
  for (const [x, y] of alone) dot(view, x, y, 1.5);
  ctx.fill();
}

// Points, or bars that take the `slot`th of `slots` places around each position.
function drawMarks(view, { x, y, low, high, style, spacing }, slot, slots) {
  const { ctx, ratio, box } = view;
  const isBar = style.shape === "bars";
  const width = isBar ? (0.84 * (view.x(view.from + spacing) - box.left)) / slots : 0;
  const base = view.log ? box.top + box.height : view.y(0);
  const whiskers = new Path2D();
  x.forEach((at, i) => {
    if (!(at >= view.from - spacing && at <= view.to + spacing) || Number.isNaN(y?.[i] ?? NaN)) return;
    const [centre, top] = [view.x(at) + width * (slot - (slots - 1) / 2), view.y(y[i])];
    if (isBar) ctx.fillRect(centre - width / 2, top, Math.max(width, ratio), base - top);
    else ctx.beginPath(), dot(view, centre, top, x.length > 300 ? 2 : 3), ctx.fill();
    if (low && high) whiskers.moveTo(centre, view.y(low[i])), whiskers.lineTo(centre, view.y(high[i]));
  });
  if (isBar) ctx.strokeStyle = "#1b2430";
  ctx.lineWidth = 1.25 * ratio;
  ctx.stroke(whiskers);
}

// Adds the colour scale and a picture with one pixel a cell.
function paintHeat(heat) {
  let [least, most] = [Infinity, -Infinity];
  for (const value of heat.values) if (!Number.isNaN(value)) [least, most] = [Math.min(least, value), Math.max(most, value)];
  const reach = Math.max(-least, most, 0) || 1;
  heat.stops = least < 0 ? TWO_SIDED : ONE_SIDED;
  heat.range = least < 0 ? [-reach, reach] : [least > most / 2 && least < most ? least : 0, reach];
  const image = new ImageData(heat.x.count, heat.y.count);
  heat.values.forEach((value, cell) => {
    if (Number.isNaN(value)) return image.data.set([205, 205, 205, 255], 4 * cell);
    const at = ((value - heat.range[0]) / (heat.range[1] - heat.range[0])) * (heat.stops.length - 1);
    const stop = Math.min(Math.floor(at), heat.stops.length - 2);
    const mixed = heat.stops[stop].map((part, i) => part + (heat.stops[stop + 1][i] - part) * (at - stop));
    image.data.set([...mixed, 255], 4 * cell);
  });
  heat.picture = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  heat.picture.getContext("2d").putImageData(image, 0, 0);
}

function drawHeat(view, heat) {
  const { ctx, ratio } = view;
  const [left, top] = [view.x(heat.x.from), view.y(heat.y.from)];
  const [wide, tall] = [view.x(heat.x.from + heat.x.step) - left, view.y(heat.y.from + heat.y.step) - top];
  ctx.save();
  ctx.imageSmoothingEnabled = false;
  ctx.transform(wide, 0, 0, tall, left, top);
  // Where cells are finer than the screen, the darkest of those under a pixel wins, so that lone peaks show.
  const [across, down] = [wide, tall].map((size) => Math.ceil(ratio / Math.abs(size)));
  ctx.drawImage(heat.picture, 0, 0);
  ctx.globalCompositeOperation = "darken";
  for (let i = 1; i < across * down; i++) ctx.drawImage(heat.picture, i % across, Math.floor(i / across));
  ctx.restore();
}

function drawRule(view, horizontal, at, label) {
  const { ctx, ratio, box } = view;
  const [right, bottom, gap] = [box.left + box.width, box.top + box.height, 5 * ratio];
  ctx.beginPath();
  if (horizontal) ctx.moveTo(box.left, at), ctx.lineTo(right, at);
  else ctx.moveTo(at, box.top), ctx.lineTo(at, bottom);
  Object.assign(ctx, { strokeStyle: "#3d4754", fillStyle: "#1b2430", lineWidth: ratio, textBaseline: "middle" });
  ctx.setLineDash([4 * ratio, 3 * ratio]);
  ctx.stroke();
  ctx.setLineDash([]);
  const leftwards = horizontal || at > box.left + box.width / 2;
  const x = (horizontal ? right : at) + (leftwards ? -gap : gap);
  const y = horizontal ? at + (at < box.top + 4 * gap ? 2 : -2) * gap : box.top + 2 * gap;
  Object.assign(ctx, { font: FONT.replace("12", 11.5 * ratio), textAlign: leftwards ? "right" : "left" });
  Object.assign(ctx, { strokeStyle: "#fff", lineWidth: 4 * ratio });
  ctx.strokeText(label, x, y);
  ctx.fillText(label, x, y);
}

function drawFigure(plot, figure) {
  const { ctx, bbox: box, scales } = plot;
  const view = {
    ctx, box, ratio: uPlot.pxRatio, log: figure.guides.y.log,
    from: scales.x.min, to: scales.x.max, bottom: scales.y.min,
    x: (units) => plot.valToPos(units, "x", true),
    y: (units) => plot.valToPos(units, "y", true),
  };
  ctx.save();
  ctx.beginPath();
  ctx.rect(box.left, box.top - view.ratio, box.width, box.height + 2 * view.ratio);
  ctx.clip();
  ctx.lineJoin = "round";
  if (figure.heat) drawHeat(view, figure.heat);
  for (const [from, to, label] of figure.regions) {
    ctx.fillStyle = figure.regionColours.get(label);
    ctx.fillRect(view.x(from), box.top, Math.max(view.x(to) - view.x(from), 2 * view.ratio), box.height);
  }
  const shown = figure.series.filter((series) => !series.hidden);
  const bars = shown.filter((series) => series.style.shape === "bars");
  for (const series of shown) {
    ctx.strokeStyle = ctx.fillStyle = series.colour;
    if (series.style.shape === "line") drawLine(view, series);
    else drawMarks(view, series, bars.indexOf(series), bars.length);
  }
  for (const [y, label] of figure.thresholds) drawRule(view, true, view.y(y), label);
  for (const [x, label] of figure.markers) drawRule(view, false, view.x(x), label);
  ctx.restore();
}
