// A point on the map is a share of its width and height, from the north-west corner.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { layers, map } = data;
const UNKNOWN = 255, INK = "#1d2733", WET = 0.5;
const BY_PERIOD = ["total", "chance", "nearby"];
const past = data.leads ? data.given : [];
const times = [...past, ...data.times];
const tabs = ["main", "members", "total", "chance", "nearby", "rate_chance", "observed"]
  .concat(data.leads ? [] : ["radar"]).filter((key) => key in layers);
const state = {
  layer: "main", frame: Math.max(past.length - 1, 0), period: 0, timer: 0,
  variant: { chance: data.headline, nearby: data.headline },
  zoom: 1, centre: [0.5, 0.5], point: null, place: null, name: "",
};

// Words

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const clock = (time) => new Date(time).toISOString().slice(11, 16);
const day = (time) => new Date(time).toUTCString().slice(0, 11);
const span = ([start, end]) => `${clock(start)}–${clock(end)}`;
const amount = (value) => value.toFixed(value < 9.95 ? 1 : 0);
const known = (value) => value !== null && !Number.isNaN(value);

function lead(time) {
  const minutes = Math.round(Math.abs(time - data.start) / 6e4), hours = Math.floor(minutes / 60);
  const parts = [hours && `${hours} h`, (minutes % 60 || !hours) && `${minutes % 60} min`];
  return (time < data.start ? "−" : "+") + parts.filter(Boolean).join(" ");
}

function add(parent, tag, text = "", attributes = {}) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return child;
}

function coordinates([x, y]) {
  if (!map.degrees) {
    const km = [map.origin[0] + x * map.size[0], map.origin[1] + (1 - y) * map.size[1]];
    return `x ${km[0].toFixed(0)} km, y ${km[1].toFixed(0)} km`;
  }
  const last = map.degrees.length - 1, mix = (a, b, share) => a + (b - a) * share;
  const [column, row] = [x, y].map((at) => Math.min(Math.floor(at * last), last - 1));
  const along = (line, axis) => mix(line[column][axis], line[column + 1][axis], x * last - column);
  const [east, lat] = [0, 1].map((axis) =>
    mix(along(map.degrees[row], axis), along(map.degrees[row + 1], axis), y * last - row));
  const lon = ((east + 540) % 360) - 180;
  return `${Math.abs(lat).toFixed(2)}° ${lat < 0 ? "S" : "N"}, ${Math.abs(lon).toFixed(2)}° ${lon < 0 ? "W" : "E"}`;
}

// Layers

async function unpack(layer) {
  const text = atob(layer.packed), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  layer.codes = new Uint8Array(await new Response(stream).arrayBuffer());
  layer.colours = new Uint32Array(Uint8Array.from(layer.palette).buffer);
}

function codesOf(layer, variant, frame) {
  const [, frames, height, width] = layer.shape, first = (variant * frames + frame) * height * width;
  return layer.codes.subarray(first, first + height * width);
}

function seriesAt(layer, variant, [x, y]) {
  const [, frames, height, width] = layer.shape;
  const index = Math.floor(y * height) * width + Math.floor(x * width);
  return Array.from({ length: frames }, (_, frame) => {
    const code = codesOf(layer, variant, frame)[index];
    return code === UNKNOWN ? null : layer.values[code];
  });
}

// What is on the map. Before the start, every layer of rates shows the radar.
function shown() {
  const key = state.layer, variant = state.variant[key] ?? 0, step = state.frame - past.length;
  const layer = layers[key], name = layer.variants[variant];
  const chance = layer.title.replace(/ of \w+$/, "").replace("Chance", `Chance of ${name} or more`);
  const title = !name ? layer.title : key === "members" ? name : chance;
  if (BY_PERIOD.includes(key)) {
    const [start, end] = data.periods[state.period];
    const steps = [...data.times.keys()].filter((n) => data.times[n] > start && data.times[n] <= end);
    return { layer, variant, frame: state.period, title, steps, when: `${day(start)}, ${span([start, end])} UTC` };
  }
  const time = times[state.frame], when = `${day(time)}, ${clock(time)} UTC`;
  if (step < 0) {
    const title = time === data.start ? "Latest radar" : `Radar ${lead(time)}`;
    return { layer: layers.radar, variant: 0, frame: state.frame, title, steps: [], when };
  }
  const steps = key === "observed" ? [] : [step];
  return { layer, variant, frame: step, title: data.leads ? `${title} ${lead(time)}` : title, steps, when };
}

// The map

const canvas = $("map"), pen = canvas.getContext("2d");
const paths = Object.fromEntries(Object.entries(map.lines).map(([kind, lines]) => {
  const path = new Path2D();
  for (const line of lines) {
    for (let n = 0; n < line.length; n += 2) path[n ? "lineTo" : "moveTo"](line[n], line[n + 1]);
  }
  return [kind, path];
}));

// The whole map's place on the canvas, in CSS pixels.
function view() {
  const width = canvas.clientWidth || 1, height = canvas.clientHeight || 1; // 0 while it is hidden
  const perKm = state.zoom * Math.min(width / map.size[0], height / map.size[1]);
  const [w, h] = map.size.map((km) => km * perKm);
  const halves = [width / w, height / h].map((share) => Math.min(share / 2, 0.5));
  state.centre = state.centre.map((at, axis) => clamp(at, halves[axis], 1 - halves[axis]));
  const x = width / 2 - state.centre[0] * w, y = height / 2 - state.centre[1] * h;
  const edges = {
    left: Math.max(x, 0), top: Math.max(y, 0), right: Math.min(x + w, width), bottom: Math.min(y + h, height),
  };
  return { x, y, w, h, width, height, perKm, ...edges };
}

function picture([, , height, width], colourAt) {
  const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  for (let index = 0; index < pixels.length; index++) pixels[index] = colourAt(index);
  const sheet = new OffscreenCanvas(width, height);
  sheet.getContext("2d").putImageData(image, 0, 0);
  return sheet;
}

function write(text, x, y, align = "left", bold = false) {
  Object.assign(pen, { textAlign: align, textBaseline: "middle", lineJoin: "round", lineWidth: 3 });
  Object.assign(pen, { font: `${bold ? 600 : 400} 12px system-ui, sans-serif`, strokeStyle: "#ffffffd8", fillStyle: INK });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function ring(x, y, radius, width, stroke, fill) {
  Object.assign(pen, { lineWidth: width, strokeStyle: stroke, fillStyle: fill ?? "transparent" });
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}

function hatch(v, steps) {
  const frames = steps.map((step) => codesOf(layers.inflow, 0, step));
  const mask = picture(layers.inflow.shape, (index) =>
    2 * frames.reduce((sum, codes) => sum + (codes[index] > 0), 0) >= frames.length ? 0xff000000 : 0);
  const sheet = new OffscreenCanvas(canvas.width, canvas.height), veil = sheet.getContext("2d");
  veil.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(veil, { fillStyle: "#ffffff46", strokeStyle: "#464e5a70", imageSmoothingEnabled: false });
  veil.fillRect(0, 0, v.width, v.height);
  for (let x = 0; x < v.width + v.height; x += 8) {
    veil.moveTo(x, 0);
    veil.lineTo(x - v.height, v.height);
  }
  veil.stroke();
  veil.globalCompositeOperation = "destination-in";
  veil.drawImage(mask, v.x, v.y, v.w, v.h);
  pen.drawImage(sheet, 0, 0, v.width, v.height);
}

function drawNames(v) {
  const taken = [[v.left, v.bottom - 26, v.left + 170, v.bottom]], larger = [];
  for (const [labels, own] of [[map.marks, true], [map.towns, false]]) {
    for (const [name, ...at] of labels) {
      const x = v.x + at[0] * v.w, y = v.y + at[1] * v.h;
      if (x < v.left || x > v.right || y < v.top + 8 || y > v.bottom - 8) continue;
      const crowded = larger.some(([a, b]) => Math.hypot(a - x, b - y) < map.apart);
      if (!own) larger.push([x, y]);
      if (crowded) continue;
      const length = 7.2 * name.length + 4 * own, side = x + 7 + length > v.right ? -1 : 1;
      const box = [Math.min(x - 4, x + side * (length + 7)), y - 8, Math.max(x + 4, x + side * (length + 7)), y + 8];
      const free = !taken.some((b) => box[0] < b[2] && b[0] < box[2] && box[1] < b[3] && b[1] < box[3]);
      if (free || own) ring(x, y, own ? 4 : 2.5, 1, "#fff", INK);
      if (!free) continue;
      write(name, x + (own ? 11 : 6) * side, y, side > 0 ? "left" : "right", own);
      taken.push(box);
    }
  }
}

function roundDown(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [5, 2, 1].find((digit) => digit * power <= value);
}

function drawScale(v) {
  const km = roundDown(130 / v.perKm), words = (value) => `${+value.toPrecision(7)} km`;
  pen.fillStyle = INK;
  if (map.based) {
    pen.fillRect(v.left + 12, v.bottom - 14, km * v.perKm, 2);
    return write(words(km), v.left + 18 + km * v.perKm, v.bottom - 13);
  }
  for (const axis of [0, 1]) {
    for (let n = Math.ceil(map.origin[axis] / km); n * km < map.origin[axis] + map.size[axis]; n++) {
      const pixels = (n * km - map.origin[axis]) * v.perKm, x = v.x + pixels, y = v.y + v.h - pixels;
      if (axis && y < v.bottom - 30) {
        pen.fillRect(v.left, y, 6, 1);
        write(words(n * km), v.left + 9, y);
      } else if (!axis && x > v.left + 30 && x < v.right - 30) {
        pen.fillRect(x, v.bottom - 6, 1, 6);
        write(words(n * km), x, v.bottom - 15, "center");
      }
    }
  }
}

function drawMap({ layer, variant, frame, steps }) {
  const v = view(), codes = codesOf(layer, variant, frame);
  [canvas.width, canvas.height] = [v.width, v.height].map((side) => Math.round(side * devicePixelRatio));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.rect(v.x, v.y, v.w, v.h);
  pen.clip();
  const placed = (kind) => {
    const path = new Path2D();
    if (paths[kind]) path.addPath(paths[kind], new DOMMatrix([v.w / map.unit, 0, 0, v.h / map.unit, v.x, v.y]));
    return path;
  };
  pen.fillStyle = map.based ? map.water : map.land;
  pen.fillRect(v.x, v.y, v.w, v.h);
  for (const [kind, colour] of [["land", map.land], ["lakes", map.water]]) {
    pen.fillStyle = colour;
    pen.fill(placed(kind), "evenodd");
  }
  pen.imageSmoothingEnabled = false;
  pen.drawImage(picture(layer.shape, (index) => layer.colours[codes[index]]), v.x, v.y, v.w, v.h);
  if (layers.inflow && steps.length) hatch(v, steps);
  for (const [kind, strokeStyle, lineWidth] of map.strokes) {
    Object.assign(pen, { strokeStyle, lineWidth, lineJoin: "round" }).stroke(placed(kind));
  }
  drawNames(v);
  drawScale(v);
  if (!state.point) return;
  for (const [width, colour] of [[5, "#fff"], [2.5, "#e1431f"]]) {
    ring(v.x + state.point[0] * v.w, v.y + state.point[1] * v.h, 8, width, colour);
  }
}

// The plume

function plume() {
  if (state.place) return state.place;
  const at = (key, variant = 0) => layers[key] && seriesAt(layers[key], variant, state.point);
  const members = layers.members?.variants.map((_, k) => at("members", k)) ?? [at("main")];
  return { members, radar: at("radar"), main: at("main"), observed: at("observed") };
}

function drawPlume(series) {
  const svg = $("plume"), { members } = series, radarTimes = data.leads ? past : data.times;
  const all = [members, series.radar, series.main, series.observed].flat(2).filter((v) => v > 0);
  const peak = all.reduce((a, b) => Math.max(a, b), 2), tick = roundDown(peak / 2);
  const top = Math.ceil(peak / tick) * tick, [first, last] = [times[0], times.at(-1)];
  const x = (time) => 32 + 332 * (last > first ? (time - first) / (last - first) : 0.5);
  const y = (value) => 196 - (176 * value) / top;
  const points = (when, values) => values.map((value, n) => known(value) && `${x(when[n])},${y(value)}`);
  const line = (kind, when, values) => values && add(svg, "path", "", {
    class: kind, "stroke-linecap": "round",
    d: points(when, values).map((at, n, list) => (at ? (list[n - 1] ? `L${at}` : `M${at}h0.1`) : "")).join(""),
  });
  svg.replaceChildren();
  if (past.length) add(svg, "rect", "", { class: "past", x: 32, y: 20, width: x(data.start) - 32, height: 176 });
  for (let value = 0; value <= top; value += tick) {
    add(svg, "path", "", { class: "rule", d: `M32,${y(value)}H364` });
    add(svg, "text", value, { x: 27, y: y(value) + 4, "text-anchor": "end" });
  }
  add(svg, "text", layers.main.label, { x: 0, y: 10 });
  add(svg, "text", "UTC", { x: 380, y: 10, "text-anchor": "end" });
  const every = 6e4 * ([5, 10, 15, 30, 60, 120, 360].find((m) => m * 6e4 * 6 >= last - first) ?? 1440);
  for (let time = Math.ceil(first / every) * every; time <= last; time += every) {
    add(svg, "text", clock(time), { x: x(time), y: 212, "text-anchor": "middle" });
  }
  const range = (pick) => data.times.map((_, n) => pick(...members.map((m) => m[n]).filter(known)));
  const rim = [Math.max, Math.min].map((pick) =>
    points(data.times, range(pick).map((v) => (Number.isFinite(v) ? v : null))).filter(Boolean));
  add(svg, "polygon", "", { class: "spread", points: [...rim[0], ...rim[1].reverse()].join(" ") });
  const chosen = state.layer === "members" ? (state.variant.members ?? 0) : -1;
  members.forEach((values, k) => line(k === chosen ? "chosen" : "member", data.times, values));
  line("main", data.times, series.main);
  line("radar", radarTimes, series.radar);
  line("observed", data.times, series.observed);
  if (!BY_PERIOD.includes(state.layer)) {
    add(svg, "path", "", { class: "cursor", d: `M${x(times[state.frame])},20V196` });
  }
  const some = members.length < data.members ? `${members.length} of ${data.members} members` : "members";
  $("key").textContent = [
    series.radar && `Black: ${layers.radar.title.toLowerCase()}.`,
    series.main && `Dark blue: ${layers.main.title.toLowerCase()}.`,
    data.members > 1 && `Light blue: ${some}.`,
    series.observed && "Dashed: observed later.",
    !state.place && "Read from the map, so approximate.",
  ].filter(Boolean).join(" ");
}

function outlook({ members, radar }) {
  if (!members.flat().some(known)) return "No forecast here: the radars do not see this place.";
  const peak = members.flat().reduce((a, b) => Math.max(a, b), 0);
  const most = `${data.members > 1 ? "Highest in any member" : "Highest"}: ${amount(peak)} ${layers.main.label}.`;
  if (!data.leads || !data.periods.length) return most;
  const onset = data.times.find((_, n) => 2 * members.filter((m) => m[n] >= WET).length >= members.length);
  if (radar?.at(-1) >= WET) return `Raining at the start. ${most}`;
  if (onset) return `Rain likely from ${clock(onset)} UTC. ${most}`;
  return peak >= WET ? `Rain possible, but unlikely. ${most}` : `Less than ${WET} mm/h throughout.`;
}

// A point takes the map's own totals and chances, which count every member.
function periodValues({ members }, period) {
  if (!state.place) {
    const at = (key, variant) => seriesAt(layers[key], variant, state.point)[period];
    return [at("total", 0), layers.chance ? data.totals.map((_, variant) => at("chance", variant)) : []];
  }
  const weights = data.weights[period];
  const totals = members
    .map((m) => m.reduce((sum, rate, n) => sum + (weights[n] ? weights[n] * (rate ?? NaN) : 0), 0))
    .filter(known);
  const chances = data.totals.map((mm) => totals.filter((total) => total >= mm).length / totals.length);
  return [totals.reduce((a, b) => a + b, 0) / totals.length, layers.chance ? chances : []];
}

function drawChances(series) {
  $("chances").replaceChildren();
  if (!data.periods.length) return;
  const head = add($("chances"), "tr"), totals = layers.chance ? data.totals : [];
  for (const text of ["UTC", layers.total.title, ...totals.map((mm) => `≥\u00a0${mm}\u00a0mm`)]) add(head, "th", text);
  data.periods.forEach((bounds, period) => {
    const row = add($("chances"), "tr"), [total, chances] = periodValues(series, period);
    add(row, "td", span(bounds));
    add(row, "td", known(total) ? `${amount(total)} mm` : "–");
    for (const chance of chances) {
      const cell = add(row, "td", known(chance) ? `${Math.round(100 * chance)} %` : "–");
      cell.style.background = `rgb(245 111 161 / ${0.6 * (chance || 0)})`;
    }
  });
}

// The controls

function drawTimeline(when) {
  const byPeriod = BY_PERIOD.includes(state.layer), last = (byPeriod ? data.periods : times).length - 1;
  Object.assign($("time"), { max: last, value: byPeriod ? state.period : state.frame, disabled: !last });
  $("time").setAttribute("aria-valuetext", when);
  $("marks").replaceChildren();
  const room = Math.max(Math.floor($("marks").clientWidth / (byPeriod ? 90 : 70)), 1);
  const every = byPeriod ? Math.ceil((last + 1) / room) : [1, 2, 3, 6, 12, 18, 24].find((n) => n * room > last) ?? Math.ceil(last / room);
  const start = byPeriod ? 0 : Math.max(past.length - 1, 0);
  for (let n = start % every; n <= last; n += every) {
    const mark = add($("marks"), "span", byPeriod ? span(data.periods[n]) : clock(times[n]));
    Object.assign(mark.style, { left: `${(100 * n) / (last || 1)}%`, translate: `${!n ? 0 : n === last ? -100 : -50}%` });
    mark.classList.toggle("start", n === past.length - 1 && !byPeriod);
  }
}

function draw() {
  const now = shown(), series = plume(), { layer } = now;
  drawMap(now);
  drawTimeline(now.when);
  drawPlume(series);
  drawChances(series);
  $("what").textContent = now.title;
  $("when").textContent = now.when;
  $("where").textContent = state.name || coordinates(state.point);
  $("outlook").textContent = outlook(series);
  $("colours").replaceChildren();
  layer.ticks.forEach((tick, n) => {
    const step = add($("colours"), "div");
    step.style.color = `rgb(${layer.steps[n]})`;
    add(step, "span", tick);
  });
  add($("colours"), "b", layer.label);
}

function chooseLayer(key) {
  state.layer = key;
  if (key !== "main") state.frame = Math.max(state.frame, past.length);
  [...$("layers").children].forEach((button, n) => button.setAttribute("aria-pressed", tabs[n] === key));
  $("variant").replaceChildren(...layers[key].variants.map((name) => new Option(name)));
  Object.assign($("variant"), { selectedIndex: state.variant[key] ?? 0, hidden: !layers[key].variants[0] });
  draw();
}

function chooseVariant(index) {
  const { length } = layers[state.layer].variants;
  $("variant").selectedIndex = state.variant[state.layer] = (index + length) % length;
  draw();
}

function chooseTime(index) {
  const count = +$("time").max + 1;
  state[BY_PERIOD.includes(state.layer) ? "period" : "frame"] = (index + count) % count;
  draw();
}

function choosePoint(point) {
  Object.assign(state, { point: point.map((at) => clamp(at, 0, 0.99999)), place: null, name: "" });
  $("place").selectedIndex = 0;
  draw();
}

const named = [
  ...data.places.map((place) => {
    const mark = map.marks.findLast(([name]) => name === place.name);
    return { name: place.name, place, point: mark?.slice(1) ?? null };
  }),
  ...map.towns.slice(0, 60).filter(([town]) => !data.places.some(({ name }) => name === town))
    .sort(([a], [b]) => a.localeCompare(b)).map(([name, ...point]) => ({ name, place: null, point })),
];

function choosePlace(index) {
  if (named[index]) Object.assign(state, named[index]);
  $("place").selectedIndex = index + 1;
  draw();
}

function play(on = !state.timer) {
  clearInterval(state.timer);
  state.timer = on ? setInterval(() => chooseTime(+$("time").value + 1), 350) : 0;
  $("play").textContent = on ? "❚❚" : "▶";
  $("play").setAttribute("aria-label", on ? "Pause" : "Play");
}

function zoom(factor) {
  state.zoom = clamp(state.zoom * factor, 1, 32);
  if (factor > 1 && state.point) state.centre = [...state.point];
  canvas.style.touchAction = state.zoom > 1 ? "none" : "";
  draw();
}

function listen() {
  $("play").onclick = () => play();
  $("time").oninput = () => (play(false), chooseTime(+$("time").value));
  $("variant").onchange = () => chooseVariant($("variant").selectedIndex);
  $("place").onchange = () => choosePlace($("place").selectedIndex - 1);
  $("closer").onclick = () => zoom(2);
  $("further").onclick = () => zoom(0.5);
  new ResizeObserver(draw).observe(canvas);
  let dragged = 0, last = null;
  canvas.onpointerdown = (event) => {
    [dragged, last] = [0, event];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!event.buttons || !last) return;
    const v = view(), dx = event.clientX - last.clientX, dy = event.clientY - last.clientY;
    [dragged, last] = [dragged + Math.hypot(dx, dy), event];
    state.centre = [state.centre[0] - dx / v.w, state.centre[1] - dy / v.h];
    drawMap(shown());
  };
  canvas.onclick = ({ offsetX, offsetY }) => {
    const v = view(), point = [(offsetX - v.x) / v.w, (offsetY - v.y) / v.h];
    const near = named.findIndex(({ place, point: at }) =>
      place && at && Math.hypot((at[0] - point[0]) * v.w, (at[1] - point[1]) * v.h) < 9);
    if (dragged < 6) near < 0 ? choosePoint(point) : choosePlace(near);
  };
  document.onkeydown = (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || target.tagName === "SELECT") return;
    const [dx, dy] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[key] ?? [0, 0];
    const [x, y] = state.point ?? state.centre, v = view();
    if ((dx || dy) && event.shiftKey) choosePoint([x + (8 * dx) / v.w, y + (8 * dy) / v.h]);
    else if (dx) (play(false), chooseTime(+$("time").value + dx));
    else if (dy && !$("variant").hidden) chooseVariant($("variant").selectedIndex + dy);
    else if (key === " " && target.tagName !== "BUTTON") play();
    else if (tabs[key - 1]) chooseLayer(tabs[key - 1]);
    else if ("+=-".includes(key)) zoom(key === "-" ? 0.5 : 2);
    else return;
    event.preventDefault();
  };
}

// It opens on the first place, or else where the most rain is expected.
function wettest() {
  const layer = layers.total ?? layers.main, [, frames, height, width] = layer.shape;
  const codes = codesOf(layer, 0, frames - 1);
  let most = (height >> 1) * width + (width >> 1);
  codes.forEach((code, index) => {
    if (code !== UNKNOWN && (code > codes[most] || codes[most] === UNKNOWN)) most = index;
  });
  return [((most % width) + 0.5) / width, (Math.floor(most / width) + 0.5) / height];
}

await Promise.all(Object.values(layers).map(unpack));
for (const key of tabs) add($("layers"), "button", layers[key].title).onclick = () => chooseLayer(key);
$("place").append(new Option("Choose a place"), ...named.map(({ name }) => new Option(name)));
$("place").options[0].disabled = true;
$("place").hidden = !named.length;
canvas.style.aspectRatio = clamp(map.size[0] / map.size[1], 0.8, 2);
state.point = wettest();
chooseLayer("main");
if (data.places.length) choosePlace(0);
listen();
document.body.dataset.ready = "true";
