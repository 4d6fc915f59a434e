// The itinerary page. A row is a likely stay, or one place of an hour. `start` and `end` are minutes.
// The URL state is #user=ID.

const MINUTES_PER_DAY = 24 * 60;
const PLACE_COLORS = ["#0b5a94", "#b35900", "#00795c", "#8e3f9e", "#b3263c", "#6b6400", "#00758a", "#7a4b2e"];
const RARE_PLACE_COLOR = "#6b7280";
const MIN_HOUR_OPACITY = 0.3;
const PLACES_PER_HOUR = 3; // in the table

const table = new SelectableTable(selectStay);
let stays = [];
let places = new Map(); // by ID: { row, number, color }

const formatClock = (minutes) => [Math.floor(minutes / 60), minutes % 60].map((part) => String(part).padStart(2, "0")).join(":");
const formatPeriod = ({ start, end }) => `${formatClock(start)}–${formatClock(end)}`;
const formatEntry = (row) => `${formatPeriod(row)} ${formatPlace(row)}, ${formatProbability(row.probability)}`;

// Number the likely stays' places in the order of the day, and then the others by total probability.
function numberPlaces(hourRows) {
  const sumProbabilities = (group) => group.reduce((sum, row) => sum + row.probability, 0);
  const groups = [...Map.groupBy(hourRows, (row) => row.location_id).values()];
  groups.sort((a, b) => sumProbabilities(b) - sumProbabilities(a));
  const rowsById = new Map([...stays, ...groups.map(([row]) => row)].map((row) => [row.location_id, row]));
  return new Map([...rowsById].map(([id, row], index) => [id, { row, number: index + 1, color: PLACE_COLORS[index] ?? RARE_PLACE_COLOR }]));
}

function createBlock(row, style, label) {
  return createHtml("div", { title: formatEntry(row), style: `background: ${places.get(row.location_id).color}; ${style}` }, label);
}

function renderTimeline(hours) {
  const toPercent = (minutes) => `${(100 * minutes) / MINUTES_PER_DAY}%`;
  const getNumber = (row) => places.get(row.location_id).number;
  getElement("stays").replaceChildren(
    ...stays.map((row) => createBlock(row, `left: ${toPercent(row.start)}; width: ${toPercent(row.end - row.start)}`, String(getNumber(row)))),
  );
  const maxRecorded = Math.max(...hours.map(([row]) => row.recorded));
  getElement("bars").replaceChildren(
    ...hours.map((hourRows) => {
      const opacity = MIN_HOUR_OPACITY + ((1 - MIN_HOUR_OPACITY) * hourRows[0].recorded) / maxRecorded;
      const blocks = hourRows.toSorted((a, b) => getNumber(a) - getNumber(b)).map((row) => createBlock(row, `height: ${100 * row.probability}%`));
      return createHtml("div", { style: `opacity: ${opacity}` }, blocks);
    }),
  );
  const createEntry = (color, text) => createHtml("span", {}, createHtml("i", { style: `background: ${color}` }), text);
  const colored = [...places.values()].slice(0, PLACE_COLORS.length);
  getElement("key").replaceChildren(...colored.map(({ row, number, color }) => createEntry(color, `${number}. ${formatPlace(row)}`)));
  if (places.size > colored.length) getElement("key").append(createEntry(RARE_PLACE_COLOR, "Less likely places"));
}

function renderTables(hours) {
  table.setRows(
    stays.map((row) => ({
      key: String(row.start),
      name: `${places.get(row.location_id).number}. ${formatPlace(row)}`,
      details: [formatLocation(row)],
      leadingCells: [createHtml("td", { class: "period" }, formatPeriod(row))],
      trailingCells: [createNumberCell(formatProbability(row.probability))],
    })),
  );
  table.select(undefined);
  getElement("hours").replaceChildren(
    ...hours.map((hourRows) => {
      const text = hourRows.slice(0, PLACES_PER_HOUR).map((row) => `${formatPlace(row)}: ${formatProbability(row.probability)}`).join(" · ");
      const period = createHtml("td", { class: "period" }, formatPeriod(hourRows[0]));
      return createHtml("tr", {}, period, createNumberCell(`${Math.round(100 * hourRows[0].recorded)}%`), createHtml("td", { class: "place" }, text));
    }),
  );
}

function renderMap() {
  const stayPlaces = [...new Set(stays.filter(hasPosition).map((row) => places.get(row.location_id)))];
  map.setMarkers(
    stayPlaces.map(({ row, number }) => ({ key: row.location_id, name: formatPlace(row), position: getPosition(row), text: String(number), className: "", size: 30 })),
  );
  map.setDots(getDistinctPositions([...places.values()].map(({ row }) => row)));
  map.fit(stayPlaces.map(({ row }) => getPosition(row)));
  getElement("selection").textContent = "";
}

function selectStay(key) {
  const row = stays.find((row) => String(row.start) === key);
  table.select(key);
  if (!map || !hasPosition(row)) return;
  map.select(row.location_id);
  map.zoomTo(getPosition(row));
  getElement("selection").textContent = formatEntry(row);
}

function showItinerary() {
  const userRows = rowsByUser.get(userSelect.value) ?? [];
  const hourRows = userRows.filter((row) => row.kind === "hour");
  const hours = [...Map.groupBy(hourRows, (row) => row.start).values()];
  stays = userRows.filter((row) => row.kind === "stay");
  places = numberPlaces(hourRows);
  const { user_id, date, timezone } = userRows[0] ?? {};
  const question = `Where user ${user_id} may be on ${date}. Times are local${timezone ? ` (${timezone})` : ""}.`;
  getElement("question").textContent = userRows.length ? question : "No user matches.";
  showError("");
  renderTimeline(hours);
  renderTables(hours);
  if (map) renderMap();
  if (userRows.length) writeState({ user: user_id });
}

if (map) map.onSelect = (id) => selectStay(String(stays.find((row) => row.location_id === id).start));
watchUser(showItinerary);
window.onhashchange = () => restoreUser(readState().get("user"), showItinerary);
window.onhashchange();
