// Sends the state of the page to the server, and shows the responses. Data enters the DOM only as text.
"use strict";

const CLICK_RADIUS = 8; // pixels
const VIEW_DELAY = 120; // milliseconds without a pan or zoom, before an image is requested
const WAIT_DELAY = 300; // milliseconds without a response, before the status says so
const TOOLS = {
  line: {minVertices: 2, hint: "Click on the map to draw a line. Drag to pan, and scroll to zoom."},
  area: {minVertices: 3, hint: "Click at least three corners of an area to find its visits."},
  trip: {hint: "Click a trip on the map, or type its id."},
};

const select = selector => document.querySelector(selector);
const getChoice = name => select(`[name=${name}]:checked`).value;
const colors = select("aside").dataset.colors.split(" ");
const undoStack = [];
let models, initialBounds, viewTimer, waitTimer, pendingRequest, shownRequest, details;
let query = {tool: "line", vertices: [], trip: ""};
let result = {};
let serial = 0;
let highlightedRow = null;

function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

// The view

function getBounds() {
  const {x_range, y_range} = models.plot;
  return [[x_range.start, y_range.start], [x_range.end, y_range.end]];
}

function getPixelSize() {
  return (models.plot.x_range.end - models.plot.x_range.start) / models.plot.inner_width;
}

// Centres the view on the bounds, at the same scale on both axes. By default the bounds just fit.
function fitView([[left, bottom], [right, top]], pixelSize) {
  const {x_range, y_range, inner_width: width, inner_height: height} = models.plot;
  if (!(width > 0 && height > 0)) return;
  pixelSize ||= Math.max((right - left) / width, (top - bottom) / height) || getPixelSize();
  x_range.setv({start: (left + right - width * pixelSize) / 2, end: (left + right + width * pixelSize) / 2});
  y_range.setv({start: (bottom + top - height * pixelSize) / 2, end: (bottom + top + height * pixelSize) / 2});
  requestView();
}

function revealPoints(points) {
  const [low, high] = [Math.min, Math.max].map(pick => [0, 1].map(axis => pick(...points.map(point => point[axis]))));
  const [viewLow, viewHigh] = getBounds();
  if ([0, 1].every(axis => viewLow[axis] <= low[axis] && high[axis] <= viewHigh[axis])) return;
  const margin = Math.max(high[0] - low[0], high[1] - low[1]) / 5;
  fitView([low.map(value => value - margin), high.map(value => value + margin)]);
}

function requestView() {
  clearTimeout(viewTimer);
  viewTimer = setTimeout(() => {
    const size = [models.plot.inner_width, models.plot.inner_height];
    models.channel.view = JSON.stringify({bounds: getBounds(), size, filters: readFilters()});
  }, VIEW_DELAY);
}

// Requests

function readFilters() {
  const conditions = [...select("#conditions").children].map(({children: [column, operator, value]}) => (
    {column: column.value, operator: operator.value, value: value.value}
  ));
  return {start: select("#start").value, end: select("#end").value, conditions};
}

function setQuery(changes, extras) {
  undoStack.push(query);
  query = {tool: query.tool, vertices: [], trip: "", ...changes};
  search(extras);
}

function sendRequest(request) {
  pendingRequest = {...request, serial: ++serial};
  document.body.ariaBusy = true;
  clearTimeout(waitTimer);
  waitTimer = setTimeout(
    () => showStatus("Searching… The first search of each kind reads the data and may compile code."), WAIT_DELAY);
  models.channel.request = JSON.stringify(pendingRequest);
}

function search(extras = {}) {
  showQuery();
  if (!extras.click && !query.trip && !(query.vertices.length >= TOOLS[query.tool].minVertices)) {
    pendingRequest = {serial: ++serial};
    return showResponse({serial, message: TOOLS[query.tool].hint});
  }
  const [measure, k, within, min_length] = ["#measure", "#k", "#within", "#min-length"].map(id => select(id).value.trim());
  const options = {search: getChoice("search"), measure, k, within, min_length, reverse: select("#reverse").checked};
  sendRequest({...query, ...options, filters: readFilters(), ...extras});
}

function handleClick({x, y}) {
  const [[left, bottom], [right, top]] = getBounds();
  if (!(left <= x && x <= right && bottom <= y && y <= top)) return;
  const last = query.vertices.at(-1);
  if (query.tool !== "trip") {
    if (!last || Math.hypot(x - last[0], y - last[1]) > 2 * getPixelSize()) setQuery({vertices: [...query.vertices, [x, y]]});
  } else if (highlightedRow !== null) {
    setQuery({trip: result.ids[highlightedRow]});
  } else {
    setQuery({}, {click: [x, y, CLICK_RADIUS * getPixelSize()]});
  }
}

function undo() {
  query = undoStack.pop() ?? query;
  search();
}

async function downloadResult() {
  const response = await fetch(new URL("geojson", location.href.replace(/\/?(\?.*)?$/, "/")),
    {method: "POST", body: JSON.stringify(shownRequest)});
  if (!response.ok) return showStatus(await response.text(), true);
  const href = URL.createObjectURL(new Blob([await response.blob()], {type: "application/geo+json"}));
  Object.assign(createElement("a"), {href, download: "matches.geojson"}).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Display

function decodeLines(lines) {
  if (!lines) return {xs: [], ys: []};
  const [xs, ys] = [lines.x, lines.y].map(text => {
    const binary = atob(text), bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    const values = new Float64Array(bytes.buffer);
    return lines.rows.map((_, line) => values.subarray(lines.offsets[line], lines.offsets[line + 1]));
  });
  return {xs, ys};
}

function toColumns(points) {
  return {x: points.map(point => point[0]), y: points.map(point => point[1])};
}

function showStatus(text, isError = false) {
  select("#status").textContent = text;
  select("#status").classList.toggle("error", isError);
}

// Shows the drawing at once, with straight edges, and the form fields that apply to it.
function showQuery() {
  const isArea = query.tool === "area", kind = isArea ? "visits" : getChoice("search");
  const {x, y} = models.vertices.data = toColumns(query.vertices);
  const outline = toColumns(isArea ? [...query.vertices, ...query.vertices.slice(0, 1)] : query.vertices);
  models.query.data = {xs: [outline.x], ys: [outline.y]};
  models.area.data = isArea ? {xs: [x], ys: [y]} : decodeLines();
  select(`[name=tool][value=${query.tool}]`).checked = true;
  select("#trip").value = query.trip;
  select("#undo").disabled = !undoStack.length;
  select("#clear").disabled = !query.vertices.length && !query.trip;
  select("#search").hidden = isArea;
  for (const field of document.querySelectorAll("[data-searches]")) field.hidden = !field.dataset.searches.includes(kind);
  select("#within-label").textContent = kind === "similar" ? "Within" : `Within (${select("[data-unit]").dataset.unit})`;
  select("#within").placeholder = {visits: "0", overlaps: "automatic"}[kind] ?? "any";
  select("#k").placeholder = kind === "passes" && select("#within").value ? "all" : "10";
}

function showResponse(response) {
  if (response.serial !== serial) return;
  clearTimeout(waitTimer);
  document.body.ariaBusy = "is_partial" in response; // the complete response follows
  if (!("inspect" in pendingRequest)) {
    const {click, ...request} = pendingRequest;
    query = {...query, trip: response.trip ?? query.trip};
    shownRequest = {...request, trip: query.trip};
    result = response;
    showQuery();
    showResult();
    if (!click && response.details && response.details.id !== details?.id) revealPoints(response.details.points);
  }
  showDetails(response.details);
  showStatus(response.error ?? result.error ?? result.message, "error" in response || "error" in result);
}

function showResult() {
  const {ids = [], columns = {}, lines} = result, rows = lines?.rows.toReversed() ?? []; // the best match on top
  const getColor = row => colors[ids.length <= colors.length ? row : 0];
  const style = {color: rows.map(getColor), alpha: rows.map(() => Math.min(0.85, 4 / Math.sqrt(ids.length)))};
  const [xs, ys] = Object.values(decodeLines(lines)).map(axis => axis.toReversed());
  models.matches.data = {xs, ys, ...style, row: rows};
  models.ends.data = {x: xs.map(line => line.at(-1)), y: ys.map(line => line.at(-1)), ...style};
  if (result.query) models.query.data = decodeLines(result.query);
  if (query.tool === "area" && result.query?.rows.length === 1) models.area.data = decodeLines(result.query);
  select("thead").replaceChildren(createElement("tr", ...Object.keys(columns).map(name => createElement("th", name))));
  select("tbody").replaceChildren(...ids.map((id, row) => {
    const element = createElement("tr", ...Object.values(columns).map(values => createElement("td", values[row])));
    element.style.setProperty("--color", getColor(row));
    element.tabIndex = 0;
    element.onmouseenter = element.onfocus = () => highlightRow(row);
    element.onmouseleave = element.onblur = () => highlightRow(null);
    element.onclick = () => { if (!select("body[aria-busy=true]") || "inspect" in pendingRequest) sendRequest({inspect: id}); };
    element.onkeydown = event => { if (event.key === "Enter") element.click(); };
    return element;
  }));
  select("#results").scrollTop = 0;
  highlightRow(null);
  showCode();
}

function showCode() {
  select("#export").hidden = !result.code;
  select("#code").textContent = result.code?.[getChoice("language")] ?? "";
  select("#copy").textContent = "Copy";
}

function highlightRow(row) {
  const {xs, ys, row: rows} = models.matches.data, isInRow = (_, line) => rows[line] === row;
  highlightedRow = row;
  models.highlight.data = {xs: xs.filter(isInRow), ys: ys.filter(isInRow)};
  select("tr.highlighted")?.classList.remove("highlighted");
  select("tbody").rows[row ?? -1]?.classList.add("highlighted");
}

function handleHover() {
  const row = models.matches.data.row[models.matches.inspected.indices.at(-1)] ?? null;
  if (row === highlightedRow) return;
  highlightRow(row);
  select("tr.highlighted")?.scrollIntoView({block: "nearest", container: "nearest"});
}

function showDetails(newDetails) {
  details = newDetails;
  select("#details").hidden = !details;
  models.trip.data = decodeLines(details?.line);
  models.gaps.data = decodeLines(details?.gaps);
  models.cursor.data = toColumns([]);
  if (!details) return;
  select("#details h2").textContent = details.id;
  select("#use-trip").hidden = details.id === query.trip;
  select("#summary").replaceChildren(
    ...Object.entries(details.summary).flatMap(([name, text]) => [createElement("dt", name), createElement("dd", text)]));
  select("#fix").replaceChildren(...details.fixes.flatMap(([name, values], index) => (
    [createElement("dt", name), createElement("dd", createElement("span"), index ? createChart(values) : "")]
  )));
  Object.assign(select("#fix-index"), {max: details.points.length - 1, value: 0});
  showFix();
}

// Returns a line chart of numbers that vary along the trip, and no element for other values.
function createChart(texts) {
  const points = texts.flatMap((text, index) => text === "" ? [] : [[index, Number(text)]]);
  const [low, high] = [Math.min, Math.max].map(pick => pick(...points.map(point => point[1])));
  if (!(high > low && Number.isFinite(high - low))) return "";
  const path = points.map(([index, value]) => `${index},${(high - value) / (high - low)}`).join(" ");
  return document.createRange().createContextualFragment(
    `<svg viewBox="0 0 ${texts.length - 1} 1" preserveAspectRatio="none"><title>${low} to ${high}</title>
     <polyline points="${path}"/><line y2="1"/></svg>`);
}

function showFix() {
  const index = select("#fix-index").valueAsNumber;
  models.cursor.data = toColumns([details.points[index]]);
  document.querySelectorAll("#fix span").forEach((span, column) => span.textContent = details.fixes[column][1][index]);
  for (const line of document.querySelectorAll("#fix line")) line.setAttribute("transform", `translate(${index})`);
}

// Start-up

function applyFilters() {
  const {start, end, conditions} = readFilters();
  const count = [start, end, ...conditions.map(condition => condition.value)].filter(Boolean).length;
  select("#filters summary").textContent = count ? `Filters (${count})` : "Filters";
  search();
  requestView();
}

function addCondition() {
  const row = select("#filters template").content.firstElementChild.cloneNode(true);
  row.lastElementChild.onclick = () => { row.remove(); applyFilters(); };
  select("#conditions").append(row);
}

function handleDisconnect() {
  clearTimeout(waitTimer);
  showStatus("The server has stopped. Start the map again, or reload the page.", true);
  for (const element of document.querySelectorAll("header, main, #options, #filters, #results")) element.inert = true;
}

function startExplorer(bokehModels) {
  const {plot, channel} = models = bokehModels;
  const observe = (model, name, callback) => model.properties[name].change.connect(callback);
  Bokeh.index.get_one(plot).canvas_view.events_el.style.outline = "none"; // every click focuses it
  initialBounds = getBounds();
  fitView(initialBounds);
  let size = [plot.inner_width, plot.inner_height];
  for (const name of ["inner_width", "inner_height"]) observe(plot, name, () => {
    const pixelSize = (plot.x_range.end - plot.x_range.start) / size[0];
    size = [plot.inner_width, plot.inner_height];
    fitView(getBounds(), Number.isFinite(pixelSize) && pixelSize);
  });
  for (const range of [plot.x_range, plot.y_range]) observe(range, "start", requestView);
  observe(channel, "response", () => showResponse(JSON.parse(channel.response)));
  observe(channel, "view_status", () => select("#view-status").textContent = channel.view_status);

  select("#tool").onchange = () => setQuery({tool: getChoice("tool")});
  select("#search").onchange = () => { select("#within").value = ""; search(); }; // its unit changes
  select("#options .fields").onchange = () => search();
  select("#trip").onchange = event => setQuery({tool: "trip", trip: event.target.value});
  select("#filters").onchange = applyFilters;
  select("#add-condition").onclick = addCondition;
  select("#undo").onclick = undo;
  select("#clear").onclick = () => setQuery({});
  select("#reset").onclick = () => fitView(initialBounds);
  select("#use-trip").onclick = () => setQuery({tool: "trip", trip: details.id});
  select("#fix-index").oninput = showFix;
  select("#language").onchange = showCode;
  select("#download").onclick = downloadResult;
  select("#copy").onclick = () => navigator.clipboard.writeText(select("#code").textContent).then(
    () => select("#copy").textContent = "Copied", () => getSelection().selectAllChildren(select("#code")));
  select("#base-map").onchange = ({target}) => {
    plot.renderers = [...target.checked ? plot.tags : [], ...plot.renderers.filter(item => !plot.tags.includes(item))];
  };
  document.onkeydown = event => {
    if (event.target.matches("input:not([type=radio], [type=checkbox])")) return;
    if (event.key === "Backspace" || (event.key === "z" && (event.ctrlKey || event.metaKey))) undo();
    if (event.key === "Escape") select("#clear").click();
  };
  search();
}
