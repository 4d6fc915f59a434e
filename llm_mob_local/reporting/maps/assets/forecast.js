// The forecast page. A row is a cell of the first week, which later weeks repeat.
// An `hour` is an index from the start of the forecast. The URL state is #hour=N, with `area` or `place` if one is selected.

const HOURS_PER_WEEK = 168;
const MAX_TABLE_ROWS = 200;
const FIT_SHARE = 0.85; // of the arrivals, that the initial view contains
const COLOURS = ["#fffdf6", "#fff0c2", "#fed48a", "#fda459", "#ef6540", "#b81d2c"];
const CELL_NOUN = data.byArea ? "area" : "place";

const getKey = (row) => row.area ?? row.location_id;
const sumArrivals = (cells) => cells.reduce((sum, row) => sum + row.arrivals, 0);
const findMaximum = (items, getValue) => items.reduce((best, item) => (getValue(item) > getValue(best) ? item : best));

// Times are on the local clock. They are treated as UTC, which has no daylight saving time.
const toDate = (hour) => new Date(Date.parse(`${data.start}Z`) + hour * 3600e3);
const formatDate = (hour, options) => toDate(hour).toLocaleDateString("en-GB", { timeZone: "UTC", ...options });
const formatIsoDate = (hour) => toDate(hour).toISOString().slice(0, 10);
const formatArrivals = (value) => value.toFixed(value < 0.01 ? 4 : 2);
const formatInterval = (row) => `${row.lower} to ${row.upper}`;
const formatName = (row) => (data.byArea ? (row.locality ?? formatCoordinates(row)) : formatPlace(row));

function formatPeriod(hour, hourCount = 1) {
  const start = toDate(hour).getUTCHours();
  return [start, start + hourCount].map((value) => `${String(value).padStart(2, "0")}:00`).join("–");
}

function formatDetails(row) {
  if (!data.byArea) return formatLocation(row);
  const parts = [`${formatMetres(row.area_metres)} wide`, row.locality && formatCoordinates(row)];
  return parts.filter(Boolean).join(" · ");
}

// Return each hour of the week's cells, in descending order of `rate`: arrivals per hour, and by area per km².
function groupCellsByHour() {
  const groups = Array.from({ length: HOURS_PER_WEEK }, () => []);
  for (const row of rows) {
    const squareKilometres = data.byArea ? (Math.sqrt(3) / 2) * (row.area_metres / 1000) ** 2 : 1;
    row.rate = row.arrivals / row.hours / squareKilometres;
    for (let hour = row.hour; hour < row.hour + row.hours; hour++) groups[hour].push(row);
  }
  return groups.map((cells) => cells.sort((a, b) => b.rate - a.rate));
}

// Return the lowest rate of each colour after the first, from the series 1, 3, 10, 30 and so on.
// They are the same at every hour, and the darkest colour covers about the top tenth of the arrivals.
function computeColourThresholds() {
  let remaining = sumArrivals(rows) / 10;
  const decileRow = rows.toSorted((a, b) => b.rate - a.rate).find((row) => (remaining -= row.arrivals) <= 0);
  const topStep = Math.round(2 * Math.log10(decileRow?.rate || 1));
  return COLOURS.slice(1).map((_, index) => {
    const step = topStep - (COLOURS.length - 2) + index;
    return Number(((step % 2 ? 3 : 1) * 10 ** Math.floor(step / 2)).toPrecision(1));
  });
}

const cellsByHour = groupCellsByHour();
const hourlyTotals = cellsByHour.map((cells) => cells.reduce((sum, row) => sum + row.arrivals / row.hours, 0));
const colourThresholds = computeColourThresholds();
const allHours = Array.from({ length: data.hourCount }, (_, hour) => hour);
const hoursByDate = Map.groupBy(allHours, formatIsoDate);
const getCells = (hour) => cellsByHour[hour % HOURS_PER_WEEK];
const getTotal = (hour) => hourlyTotals[hour % HOURS_PER_WEEK];
const findPeakHour = (hours) => findMaximum(hours, (hour) => getCells(hour)[0]?.rate ?? 0);
const overallPeakHour = findPeakHour(allHours);

const slider = getElement("hour");
const table = new SelectableTable(selectFromTable);
let currentHour;
let currentDate;
let selectedKey;

const findSelectedCell = () => getCells(currentHour).find((row) => getKey(row) === selectedKey);

function renderDayButtons() {
  const labels = [...hoursByDate].map(([date, hours]) => {
    const input = createHtml("input", { type: "radio", name: "day", value: date });
    input.onchange = () => showPeak(findPeakHour(hours));
    const [weekday, day] = [{ weekday: "short" }, { day: "numeric", month: "short" }].map((options) => formatDate(hours[0], options));
    return createHtml("label", {}, input, weekday, " ", createHtml("small", {}, day));
  });
  getElement("days").replaceChildren(...labels);
}

function renderAnswer(hours) {
  const peakHour = findPeakHour(hours);
  const [peak] = getCells(peakHour);
  let day = `${formatDate(peakHour, { weekday: "long" })} ${formatDate(peakHour, { day: "numeric", month: "long", year: "numeric" })}`;
  if (hours.length < 24) day += `, of which the forecast covers only ${formatPeriod(hours[0], hours.length)}`;
  if (!peak) return getElement("answer").replaceChildren(`Nothing can be shown for ${day}.`);
  const locality = !data.byArea && peak.locality ? `, ${peak.locality},` : "";
  const emphasize = (text) => createHtml("strong", {}, text);
  const expected = `${formatArrivals(peak.arrivals)} arrivals are expected (${getElement("level").textContent} interval: ${formatInterval(peak).replaceAll(" ", "\u00a0")})`;
  const notes = [`All ${CELL_NOUN}s together peak at ${formatPeriod(findMaximum(hours, getTotal))}.`];
  if (hoursByDate.size > 1 && peak === getCells(overallPeakHour)[0]) notes.unshift("No other day has a higher peak.");
  getElement("answer").replaceChildren(
    `On ${day}, the busiest ${CELL_NOUN} is `, emphasize(formatName(peak)), locality,
    " at ", emphasize(formatPeriod(peak.hour, peak.hours)), `, when ${expected}. `,
    createHtml("small", {}, notes.join(" ")),
  );
}

function renderChart(hours) {
  const maxTotal = Math.max(...hourlyTotals) || 1;
  const bars = hours.map((hour) => {
    const style = `grid-column: ${toDate(hour).getUTCHours() + 1}; --height: ${(100 * getTotal(hour)) / maxTotal}%`;
    const bar = createHtml("div", { style, "data-hour": hour, title: `${formatPeriod(hour)}: ${formatArrivals(getTotal(hour))} arrivals` });
    bar.onclick = () => showHour(hour);
    return bar;
  });
  getElement("chart").replaceChildren(...bars);
  getElement("chart").ariaLabel = "Total arrivals by hour. The slider reads out each hour's total.";
}

function renderDay(date) {
  const input = getElement("days").querySelector(`[value="${date}"]`);
  input.checked = true;
  const strip = getElement("days");
  strip.scrollLeft = input.parentElement.offsetLeft - (strip.clientWidth - input.parentElement.offsetWidth) / 2;
  renderAnswer(hoursByDate.get(date));
  renderChart(hoursByDate.get(date));
}

function renderHourControls() {
  const time = `${formatDate(currentHour, { weekday: "short" })} ${currentDate}, ${formatPeriod(currentHour)}`;
  const total = `${getTotal(currentHour).toLocaleString("en", { maximumFractionDigits: 1 })} arrivals in all`;
  getElement("when").textContent = time;
  getElement("total").textContent = total;
  slider.value = toDate(currentHour).getUTCHours();
  slider.ariaValueText = `${time}, ${total}`;
  for (const bar of getElement("chart").children) bar.classList.toggle("current", Number(bar.dataset.hour) === currentHour);
}

function createShape(row) {
  const colourIndex = colourThresholds.filter((threshold) => threshold <= row.rate).length;
  return {
    key: getKey(row),
    name: formatName(row),
    position: getPosition(row),
    vertices: data.outlines[row.area],
    radius: data.byArea ? undefined : 4 + colourIndex,
    style: { className: `cell ${CELL_NOUN}`, color: data.byArea ? "#1f29372e" : "#1f293799", weight: 1, fillColor: COLOURS[colourIndex], fillOpacity: 1 },
  };
}

function renderShapes() {
  const cells = getCells(currentHour).filter(hasPosition);
  const drawingOrder = data.byArea ? cells.sort((a, b) => b.area_metres - a.area_metres) : cells.reverse();
  map?.setShapes(drawingOrder.map(createShape));
}

function renderTable() {
  const cells = getCells(currentHour);
  const listed = cells.filter((row, index) => index < MAX_TABLE_ROWS || getKey(row) === selectedKey);
  const count = listed.length < cells.length ? `The ${MAX_TABLE_ROWS} busiest of ${cells.length}` : cells.length;
  getElement("count").textContent = cells.length
    ? `${count} ${CELL_NOUN}${cells.length > 1 ? "s" : ""} at this hour.`
    : "Nothing can be shown for this hour.";
  table.setRows(
    listed.map((row) => ({
      key: getKey(row),
      name: formatName(row),
      details: [formatDetails(row), row.hours > 1 && `Arrivals are for ${formatPeriod(row.hour, row.hours)}`],
      trailingCells: [
        data.byArea ? createNumberCell(formatArrivals(row.rate)) : null,
        createNumberCell(formatArrivals(row.arrivals), " ", createHtml("small", {}, formatInterval(row))),
      ],
    })),
  );
}

function formatSelection() {
  const row = findSelectedCell();
  if (row) return `${formatName(row)}, ${formatPeriod(row.hour, row.hours)}: ${formatArrivals(row.arrivals)} arrivals (${formatInterval(row)}).`;
  const otherRow = rows.find((row) => getKey(row) === selectedKey);
  return otherRow ? `${formatName(otherRow)} has no figure of its own at this hour.` : "";
}

function selectCell(key) {
  selectedKey = key;
  table.select(key);
  map?.select(key);
  if (map) getElement("selection").textContent = formatSelection();
  showError("");
  writeState({ hour: currentHour, [CELL_NOUN]: key });
}

function panToSelection() {
  const row = findSelectedCell();
  if (row && hasPosition(row)) map.panIntoView(getPosition(row));
}

function selectFromTable(key) {
  selectCell(key);
  panToSelection();
}

function selectFromMap(key) {
  selectedKey = key;
  renderTable(); // adds the cell's row if it is beyond MAX_TABLE_ROWS
  selectCell(key);
}

function showHour(hour) {
  currentHour = Math.min(Math.max(hour, 0), data.hourCount - 1);
  const date = formatIsoDate(currentHour);
  if (date !== currentDate) renderDay((currentDate = date));
  renderHourControls();
  renderShapes();
  renderTable();
  selectCell(selectedKey);
}

// Show `hour` with its busiest cell selected.
function showPeak(hour) {
  const [peak] = getCells(hour);
  selectedKey = peak && getKey(peak);
  showHour(hour);
  panToSelection();
}

function restoreState() {
  const state = readState();
  const [hourText, key] = [state.get("hour"), state.get(CELL_NOUN)];
  const isHourValid = /^\d+$/.test(hourText) && Number(hourText) < data.hourCount;
  const isKeyValid = rows.some((row) => getKey(row) === key);
  selectedKey = isKeyValid ? key : undefined;
  if (isHourValid || isKeyValid) showHour(isHourValid ? Number(hourText) : overallPeakHour);
  else showPeak(overallPeakHour);
  panToSelection();
  if (hourText !== null && !isHourValid) showError(`This forecast has no hour ${hourText}, so its peak is shown.`);
  else if (key !== null && !isKeyValid) showError(`This forecast has no ${CELL_NOUN} ${key}.`);
}

// Return the positions of the smallest areas, or of the places, that are closest to the median and hold FIT_SHARE of their arrivals.
function getCentralPositions() {
  const minWidth = rows.at(-1).area_metres; // larger areas come first
  const finestRows = rows.filter((row) => hasPosition(row) && row.area_metres === minWidth);
  const getMedian = (column) => finestRows.map((row) => row[column]).sort((a, b) => a - b)[finestRows.length >> 1];
  const centre = [getMedian("longitude"), getMedian("latitude")];
  const groups = [...Map.groupBy(finestRows, getKey).values()].map((cells) => ({
    cells,
    distance: map.measureDistance(centre, getPosition(cells[0])),
  }));
  const positions = [];
  let remaining = FIT_SHARE * sumArrivals(finestRows);
  for (const { cells } of groups.sort((a, b) => a.distance - b.distance)) {
    positions.push(...(data.outlines[cells[0].area] ?? [getPosition(cells[0])]));
    remaining -= sumArrivals(cells);
    if (remaining <= 0) break;
  }
  return positions;
}

function renderLegend() {
  for (const [index, colour] of COLOURS.entries()) {
    const [lower, upper] = [colourThresholds[index - 1], colourThresholds[index]];
    let label = `${lower} to ${upper}`;
    if (lower === undefined) label = `under ${upper}`;
    if (upper === undefined) label = `${lower} or more`;
    getElement("legend").append(createHtml("span", {}, createHtml("i", { style: `background: ${colour}` }), label));
  }
}

if (map) {
  renderLegend();
  map.onSelect = selectFromMap;
  if (!data.byArea) map.setDots(getDistinctPositions(rows));
  map.fit(getCentralPositions());
}
renderDayButtons();
slider.oninput = () => showHour(currentHour + slider.valueAsNumber - toDate(currentHour).getUTCHours());
getElement("earlier").onclick = () => showHour(currentHour - 1);
getElement("later").onclick = () => showHour(currentHour + 1);
window.onhashchange = restoreState;
restoreState();
