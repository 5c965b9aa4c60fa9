// The canvases. One element for each rank would not stay quick at ten thousand.

const cssColour = name => getComputedStyle(document.documentElement).getPropertyValue('--' + name) || 'gray';
const font = size => `${size}px Inter, system-ui, sans-serif`;

// surface clears a canvas, and returns a context that draws in CSS pixels.
function surface(canvas, height) {
  const scale = window.devicePixelRatio, width = canvas.clientWidth;
  canvas.style.height = height + 'px';
  canvas.width = Math.round(width * scale);
  canvas.height = Math.round(height * scale);
  const pen = canvas.getContext('2d');
  pen.scale(scale, scale);
  return pen;
}

function tile(pen, x, y, width, height, radius) {
  if (radius < 2) return pen.fillRect(x, y, width, height);
  pen.beginPath();
  pen.roundRect(x, y, width, height, radius);
  pen.fill();
}

// inkOn returns black or white, whichever stands out more from a colour such as #4f7fe8.
function inkOn(colour) {
  const [r, g, b] = [1, 3, 5].map(i => ((parseInt(colour.slice(i, i + 2), 16) / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b > 0.179 ? '#000' : '#fff';
}

// among returns a test for runs of ranks, which may overlap.
function among(all) {
  const runs = [];
  for (const [first, last] of all.toSorted((a, b) => a[0] - b[0])) {
    const previous = runs.at(-1);
    if (previous && first <= previous[1]) previous[1] = Math.max(previous[1], last); else runs.push([first, last]);
  }
  return rank => {
    let lo = 0, hi = runs.length;
    while (lo < hi) {
      const middle = (lo + hi) >> 1;
      if (runs[middle][1] < rank) lo = middle + 1; else hi = middle;
    }
    return lo < runs.length && runs[lo][0] <= rank;
  };
}

// gridShape picks a power of two columns, so that regular patterns of ranks line up.
function gridShape(count, width) {
  let columns = 8;
  while (Math.ceil(count / columns) * width / columns > 480 || width / columns > 60) columns *= 2;
  return {columns, pitch: width / columns, rows: Math.ceil(count / columns)};
}

// drawGrid draws a tile for each rank. It fades those that are not lit, and rings those to blame.
function drawGrid(canvas, ranks, {lit, blamed, cursor}) {
  const count = ranks.rank.length, margin = count > 512 ? 6 : 0; // for rings around small tiles
  const shape = gridShape(count, Math.max(canvas.clientWidth - 2 * margin, 1)), {columns, pitch} = shape;
  const pen = surface(canvas, Math.ceil(shape.rows * pitch) + 2 * margin);
  const gap = pitch < 4 ? 0 : Math.max(1, Math.round(pitch / 9)), side = pitch - gap, radius = side / 5;
  const place = i => [margin + i % columns * pitch + gap / 2, margin + Math.floor(i / columns) * pitch + gap / 2];
  const fills = [], inks = [], isLit = lit ? among(lit) : () => true, isBlamed = among(blamed), rings = [];
  const labelled = side >= 8 + 6.5 * String(ranks.rank[count - 1]).length;
  Object.assign(pen, {font: '500 ' + font(side > 36 ? 12 : 10.5), textAlign: 'center', textBaseline: 'middle'});
  for (let i = 0; i < count; i++) {
    const [x, y] = place(i), state = ranks.words[ranks.state[i]];
    pen.globalAlpha = isLit(ranks.rank[i]) ? 1 : 0.16;
    pen.fillStyle = fills[ranks.state[i]] ??= cssColour(state);
    tile(pen, x, y, side, side, radius);
    if (labelled) {
      pen.fillStyle = inks[ranks.state[i]] ??= inkOn(pen.fillStyle);
      pen.fillText(ranks.rank[i], x + side / 2, y + side / 2 + 0.5);
    }
    if (isBlamed(ranks.rank[i])) rings.push(i);
  }
  pen.globalAlpha = 1;
  const ring = (i, colour) => {
    const [x, y] = place(i), out = margin ? 4 : gap / 2 - 1.25;
    Object.assign(pen, {strokeStyle: colour, lineWidth: margin ? 2 : 2.5});
    pen.beginPath();
    pen.roundRect(x - out, y - out, side + 2 * out, side + 2 * out, radius + Math.max(out, 0));
    pen.stroke();
  };
  const alarm = cssColour('alarm');
  if (rings.length <= 64) rings.forEach(i => ring(i, alarm)); // more would hide the colours
  if (cursor !== null && cursor < count) ring(cursor, cssColour('text'));

  return {
    columns, count,
    at(x, y) {
      const i = Math.floor((y - margin) / pitch) * columns + Math.max(0, Math.min(Math.floor((x - margin) / pitch), columns - 1));
      return i >= 0 && i < count ? i : null;
    },
  };
}

// drawMatrix draws bytes from rows to columns. The shade goes by the square root, so that small flows show.
function drawMatrix(canvas, {size, flows, label}, cursor) {
  const left = 34, top = 18, pitch = Math.min((Math.min(canvas.clientWidth, 420) - left) / size, 90);
  const pen = surface(canvas, Math.ceil(top + size * pitch));
  const gap = pitch < 5 ? 0 : Math.min(3, Math.max(1, pitch / 12)), side = pitch - gap;
  const cell = (from, to) => tile(pen, left + to * pitch + gap, top + from * pitch + gap, side, side, Math.min(side / 5, 6));
  pen.fillStyle = cssColour('well');
  if (gap === 0) pen.fillRect(left, top, size * pitch, size * pitch);
  else for (let i = 0; i < size * size; i++) cell(Math.floor(i / size), i % size);

  const most = flows.reduce((most, f) => Math.max(most, f.bytes), 1);
  pen.fillStyle = cssColour('heat');
  for (const f of flows) {
    pen.globalAlpha = 0.14 + 0.86 * Math.sqrt(f.bytes / most);
    cell(f.from, f.to);
  }
  Object.assign(pen, {globalAlpha: 1, fillStyle: cssColour('dim'), font: font(10.5), textBaseline: 'middle'});
  for (let i = 0, step = 2 ** Math.max(0, Math.ceil(Math.log2(38 / pitch))); i < size; i += step) {
    pen.textAlign = 'center';
    pen.fillText(label(i), left + (i + 0.5) * pitch, top / 2, 36);
    pen.textAlign = 'right';
    pen.fillText(label(i), left - 4, top + (i + 0.5) * pitch + 1, left - 4);
  }
  if (cursor !== null && cursor < size * size) {
    Object.assign(pen, {strokeStyle: cssColour('text'), lineWidth: 1.5});
    pen.strokeRect(left + cursor % size * pitch + gap, top + Math.floor(cursor / size) * pitch + gap, side - 0.75, side - 0.75);
  }
  return {
    columns: size, count: size * size,
    at(x, y) {
      const from = Math.floor((y - top) / pitch), to = Math.floor((x - left) / pitch);
      return [from, to].every(i => i >= 0 && i < size) ? from * size + to : null;
    },
  };
}

// drawMembers shows which of a job's ranks a communicator has. A bar that stands for several ranks is
// as high as the share of them that are members.
function drawMembers(canvas, runs, size) {
  const height = 12, pen = surface(canvas, height), width = Math.max(canvas.clientWidth, 1), scale = window.devicePixelRatio;
  const span = 2 ** Math.max(0, Math.ceil(Math.log2(2 * size / width))), members = new Array(Math.ceil(size / span)).fill(0);
  for (const [first, last] of runs) {
    for (let rank = Math.max(first, 0); rank <= last && rank < size; rank++) members[Math.floor(rank / span)]++;
  }
  pen.beginPath();
  pen.roundRect(0, 0, width, height, 3);
  pen.clip();
  pen.fillStyle = cssColour('line');
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = cssColour('collective');
  const edge = bar => Math.round(Math.min(bar * span / size, 1) * width * scale) / scale;
  members.forEach((n, bar) => {
    const all = Math.min(span, size - bar * span);
    const filled = n === all ? height : n && Math.max(2, Math.min(Math.round(height * n / all), height - 2));
    pen.fillRect(edge(bar), height - filled, edge(bar + 1) - edge(bar), filled);
  });
}

// drawDepths shows how full each rank's mailbox is. A bar that stands for several shows the fullest.
function drawDepths(canvas, depths, capacity) {
  const height = 22, pen = surface(canvas, height);
  const bars = Math.min(depths.length, Math.floor(canvas.clientWidth / 4)), pitch = Math.min(canvas.clientWidth / bars, 24);
  const deepest = new Array(bars).fill(0), [well, some, full] = ['line', 'collective', 'full'].map(cssColour);
  depths.forEach((depth, i) => {
    const bar = Math.floor(i * bars / depths.length);
    deepest[bar] = Math.max(deepest[bar], depth);
  });
  deepest.forEach((depth, bar) => {
    const filled = depth && Math.max(2, height * Math.min(depth / capacity, 1)), width = pitch * 0.8;
    pen.fillStyle = well;
    tile(pen, bar * pitch, 0, width, height, width > 8 ? 2 : 0);
    pen.fillStyle = depth >= capacity ? full : some;
    tile(pen, bar * pitch, height - filled, width, filled, width > 8 ? 2 : 0);
  });
}
