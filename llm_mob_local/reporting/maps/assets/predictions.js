// The predictions page. A row is one predicted place for a user and a time.
// The URL state is #user=ID&time=TEXT, with `place` if one is selected.

const NEXT_STAY = "The next stay";
const NEARBY_METRES = 25_000; // the initial view omits places that are farther from the first
const FIT_SHARE = 0.8; // of the nearby places' probability, that the initial view contains

const timeSelect = getElement("time");
const table = new SelectableTable(zoomToPlace);
const getTimeLabel = (row) => row.at ?? NEXT_STAY;
let currentPlaces = []; // in rank order

function formatQuestion({ user_id, after, at, timezone, start, start_low, start_high }) {
  let question = at ? `Where user ${user_id} may go at ${at}.` : `Where user ${user_id} may go next.`;
  if (start) question = `Where user ${user_id} may go next after ${at}. The likeliest start is ${start}, and the 80% interval runs from ${start_low} to ${start_high}.`;
  const lastStay = after ? `Their last stay began at ${after}.` : "They have no stays.";
  return `${question} ${lastStay} Times are local${timezone ? ` (${timezone})` : ""}.`;
}

function formatSelection(row) {
  const probability = row.probability == null ? "" : `, ${formatProbability(row.probability)}`;
  return [`${row.rank}. ${formatPlace(row)}${probability}`, formatLocation(row)].filter(Boolean).join(" · ");
}

// Return the best-ranked places near the first, up to FIT_SHARE of their probability.
function selectLikelyPlaces(places) {
  const nearbyPlaces = places.filter((row) => map.measureDistance(getPosition(places[0]), getPosition(row)) <= NEARBY_METRES);
  const getWeight = (row) => row.probability ?? 1 / row.rank;
  let remaining = FIT_SHARE * nearbyPlaces.reduce((sum, row) => sum + getWeight(row), 0);
  const lastIndex = nearbyPlaces.findIndex((row) => (remaining -= getWeight(row)) <= 0);
  return nearbyPlaces.slice(0, Math.max(lastIndex + 1, 3));
}

function renderMap() {
  const places = currentPlaces.filter(hasPosition);
  map.setMarkers(
    places.map((row) => ({
      key: row.location_id,
      name: formatPlace(row),
      position: getPosition(row),
      text: String(row.rank),
      className: row.rank === 1 ? "first" : "",
      size: Math.round(22 + 26 * Math.sqrt(row.probability ?? 0)),
    })),
  );
  map.fit(selectLikelyPlaces(places).map(getPosition));
}

function formatDistanceNote(row) {
  if (!map) return "";
  if (!hasPosition(row)) return "It has no position on the map.";
  const anchor = currentPlaces.find(hasPosition);
  const metres = map.measureDistance(getPosition(anchor), getPosition(row));
  return metres > NEARBY_METRES ? `${formatMetres(metres)} from number ${anchor.rank}` : "";
}

function renderTable() {
  table.setRows(
    currentPlaces.map((row) => ({
      key: row.location_id,
      name: formatPlace(row),
      details: [formatLocation(row), formatDistanceNote(row), row.reason && createHtml("p", { class: "reason" }, row.reason)],
      leadingCells: [createNumberCell(String(row.rank))],
      trailingCells: [createNumberCell(formatProbability(row.probability))],
    })),
  );
}

// Return the selected row, or undefined if no current place has this key.
function selectPlace(key) {
  const row = currentPlaces.find((row) => row.location_id === key);
  table.select(key);
  map?.select(key);
  if (map) getElement("selection").textContent = row ? formatSelection(row) : "";
  if (currentPlaces.length) writeState({ user: userSelect.value, time: timeSelect.value, place: row?.location_id });
  return row;
}

function zoomToPlace(key) {
  const row = selectPlace(key);
  if (!row || !hasPosition(row)) return;
  map.zoomTo(getPosition(row));
  map.element.scrollIntoView({ block: "nearest" });
}

function showPrediction(preferredTime = timeSelect.value) {
  const userRows = rowsByUser.get(userSelect.value) ?? [];
  setOptions(timeSelect, [...new Set(userRows.map(getTimeLabel))], preferredTime);
  currentPlaces = userRows.filter((row) => getTimeLabel(row) === timeSelect.value).sort((a, b) => a.rank - b.rank);
  const emptyMessage = rows.length ? "No user matches." : "There are no predictions.";
  getElement("question").textContent = currentPlaces.length ? formatQuestion(currentPlaces[0]) : emptyMessage;
  getElement("everyone").hidden = currentPlaces[0]?.basis !== "everyone";
  showError("");
  if (map) renderMap();
  renderTable();
  selectPlace(undefined);
}

function restoreState() {
  const state = readState();
  const [user, time, place] = ["user", "time", "place"].map((name) => state.get(name));
  if (!restoreUser(user, () => showPrediction(time))) return;
  if (time !== null && time !== timeSelect.value) {
    showError(`This page has no prediction for the time "${time}", so another is shown.`);
  } else if (place !== null) {
    zoomToPlace(place);
  }
}

if (map) {
  map.onSelect = zoomToPlace;
  map.setDots(getDistinctPositions(rows));
}
watchUser(showPrediction);
timeSelect.onchange = () => showPrediction();
window.onhashchange = restoreState;
restoreState();
