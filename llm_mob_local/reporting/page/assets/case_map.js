// A case's map: the truth and the runs' first places, among the user's earlier places.

const CASE_MARKER_SIZE = 24; // pixels
let caseMap; // shared by all cases, as building the basemap is slow

function getCaseMap(data) {
  if (!caseMap) {
    const positions = data.places.map((place) => place.position).filter(Boolean);
    // The arrow keys select places, and the wheel scrolls the page.
    caseMap = new MapView(positions[0], { keyboard: false, scrollWheelZoom: false });
    caseMap.setDots(positions);
  }
  return caseMap;
}

// Return a marker for the truth, and one for each other place that some run ranked first.
function buildCaseMarkers(data, sample) {
  const truth = data.stays.place[sample.row];
  const runsByTopPlace = Map.groupBy(data.runs, (run) => run.answers[sample.index]?.[0][0]);
  const wrongPlaces = [...runsByTopPlace.keys()].filter((placeCode) => placeCode !== undefined && placeCode !== truth);
  return [truth, ...wrongPlaces].map((placeCode, index) => ({
    key: placeCode,
    name: formatPlace(data, placeCode),
    position: data.places[placeCode].position,
    text: index ? String(index) : "✓",
    className: index ? "incorrect" : "truth",
    size: CASE_MARKER_SIZE,
    runNames: (runsByTopPlace.get(placeCode) ?? []).map((run) => run.name).join(", "),
  }));
}

function renderMapKey(data, map, markers) {
  const [truth] = markers;
  const formatDistance = (distance) =>
    data.inDegrees ? formatMetres(distance) : `${distance.toLocaleString("en", { maximumSignificantDigits: 2 })} units`;
  const items = markers.map((marker) => {
    let text = `${marker.runNames}: ${marker.name}`;
    if (marker === truth) text = `The truth: ${marker.name}`;
    if (!marker.position) text += ", which has no position";
    else if (marker !== truth && truth.position) text += `, ${formatDistance(map.measureDistance(marker.position, truth.position))} from the truth`;
    if (marker === truth && marker.runNames) text += `, ranked first by ${marker.runNames}`;
    const icon = createHtml("i", { class: `marker ${marker.className}`, "aria-hidden": "true" }, marker.text);
    return createHtml("li", {}, icon, createHtml("span", {}, text));
  });
  return createHtml("ul", { class: "key" }, items);
}

// Return null if no place of the case has a position.
function renderCaseMap(data, sample) {
  const markers = buildCaseMarkers(data, sample);
  const locatedMarkers = markers.filter((marker) => marker.position);
  const rowsByPlace = Map.groupBy(getEarlierRows(data, sample.row), (row) => data.stays.place[row]);
  const visitedShapes = [...rowsByPlace]
    .filter(([placeCode]) => data.places[placeCode].position)
    .map(([placeCode, rows]) => ({
      key: placeCode,
      name: `${formatPlace(data, placeCode)}: ${rows.length} earlier ${rows.length === 1 ? "stay" : "stays"}`,
      position: data.places[placeCode].position,
      radius: Math.min(15, 2.5 + Math.sqrt(rows.length)),
      style: { className: "stay" },
    }));
  const fitPositions = (locatedMarkers.length ? locatedMarkers : visitedShapes).map((item) => item.position);
  if (!fitPositions.length) return null;

  const map = getCaseMap(data);
  const elements = map.setShapes(visitedShapes);
  // The layout needs the map's size, and the caller attaches the figure before this runs.
  queueMicrotask(() => {
    map.updateSize();
    map.fit(fitPositions);
    map.setMarkers(locatedMarkers);
  });
  const items = visitedShapes.map(({ name }, index) => ({ text: name, shapes: [elements[index]] }));
  const graphic = createHtml("div", { role: "group", "aria-label": "Map of the case" }, map.element);
  const caption =
    "Blue are the user's earlier places, and grey are other places. " +
    "A marker that would cover another stands at the end of a line." +
    (data.inDegrees ? "" : " This data's coordinates are scaled, so distances are in its own units.");
  return createHtml(
    "figure",
    { class: "map" },
    enableSelection(graphic, items, "blue place"),
    renderMapKey(data, map, markers),
    createHtml("figcaption", {}, caption),
  );
}
