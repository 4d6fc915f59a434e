// The offline basemap that basemap.py encodes: land, rivers and locality labels. It needs Leaflet, as `L`.

const LAND_STYLE = { stroke: false, fillColor: "#f6f5f1", fillOpacity: 1, fillRule: "evenodd" };
const WATER_COLOUR = "#bcd7e8";
const MAX_VISIBLE_LABELS = 60;
const LABEL_SIZE = { characterWidth: 6.4, padding: 22, height: 26 }; // pixels, including the gap between labels

// Return the longitude within 180 degrees of `meridian`, so that the antimeridian splits no city.
const wrapLongitude = (longitude, meridian) => longitude - 360 * Math.round((longitude - meridian) / 360);

function decodePaths({ unitsPerDegree, paths }, longitudeOffset) {
  return paths.map((offsets) => {
    const vertices = [];
    for (let index = 0, x = 0, y = 0; index < offsets.length; index += 2) {
      x += offsets[index];
      y += offsets[index + 1];
      vertices.push(L.latLng(y / unitsPerDegree, x / unitsPerDegree + longitudeOffset));
    }
    return vertices;
  });
}

function isCoveredByCells(bounds, { cells, cellDegrees }) {
  const [west, south, east, north] = [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()].map((degrees) =>
    Math.floor(degrees / cellDegrees),
  );
  const visibleCells = cells.filter(([column, row]) => west <= column && column <= east && south <= row && row <= north);
  return visibleCells.length === (east - west + 1) * (north - south + 1);
}

// Detailed cells are opaque, and cover the overview. Each layer is a single path, so cells have no seams.
function addLand(map, basemap, meridian) {
  const options = { pane: "land", interactive: false };
  const longitudeOffsets = Math.abs(meridian) > 150 ? [0, 360 * Math.sign(meridian)] : [0];
  const decodeCopies = (encoded) => longitudeOffsets.flatMap((offset) => decodePaths(encoded, offset));
  const cellOutlines = longitudeOffsets.flatMap((offset) =>
    basemap.cells.map(([column, row]) =>
      [[0, 0], [0, 1], [1, 1], [1, 0]].map(([x, y]) =>
        L.latLng((row + y) * basemap.cellDegrees, (column + x) * basemap.cellDegrees + offset),
      ),
    ),
  );
  const addPolygon = (rings, style) => rings.length && L.polygon(rings, { ...options, ...LAND_STYLE, ...style }).addTo(map);
  // Shapes blend with other layers, but not with the container's background.
  const ocean = L.rectangle([[-90, -540], [90, 540]], { ...options, ...LAND_STYLE, fillColor: WATER_COLOUR }).addTo(map);
  // The overview is slow to project, so it is added only once the viewport leaves the detailed cells.
  map.on("moveend", function addOverview() {
    if (!map.getSize().x || isCoveredByCells(map.getBounds(), basemap)) return;
    map.off("moveend", addOverview);
    addPolygon(decodeCopies(basemap.overview), { className: "land-overview" }).bringToBack();
    ocean.bringToBack();
  });
  addPolygon(cellOutlines, { fillColor: WATER_COLOUR, smoothFactor: 0 });
  addPolygon(decodeCopies(basemap.land), { className: "land", smoothFactor: 0.5 });
  L.polyline(decodeCopies(basemap.rivers), { ...options, color: WATER_COLOUR, weight: 3, className: "rivers" }).addTo(map);
}

// Return the labels in the viewport that overlap neither each other nor the `obstacles`, which are pixel bounds.
// `labels` are [name, longitude, latitude], in order of priority.
function createLabels(map, labels, meridian, obstacles) {
  const viewport = L.bounds([0, 0], map.getSize());
  const [south, north] = [map.getBounds().getSouth(), map.getBounds().getNorth()];
  const occupied = [...obstacles];
  const markers = [];
  for (const [name, longitude, latitude] of labels) {
    if (latitude < south || latitude > north) continue;
    const position = L.latLng(latitude, wrapLongitude(longitude, meridian));
    const centre = map.latLngToContainerPoint(position);
    const halfSize = L.point(name.length * LABEL_SIZE.characterWidth + LABEL_SIZE.padding, LABEL_SIZE.height).divideBy(2);
    const bounds = L.bounds(centre.subtract(halfSize), centre.add(halfSize));
    if (!viewport.contains(bounds) || occupied.some((other) => other.overlaps(bounds))) continue;
    occupied.push(bounds);
    const icon = L.divIcon({ html: createHtml("span", {}, name), className: "locality", iconSize: [0, 0] });
    markers.push(L.marker(position, { icon, pane: "labels", interactive: false, keyboard: false }));
    if (markers.length === MAX_VISIBLE_LABELS) break;
  }
  return markers;
}

// Return a control that loads street tiles. It makes no request until the reader has seen the notice and confirmed.
function createTileControl(map, tileUrl) {
  const { host } = new URL(tileUrl);
  const tiles = L.tileLayer(tileUrl, {
    maxZoom: map.getMaxZoom(),
    referrerPolicy: "origin",
    attribution: '© <a href="https://www.openstreetmap.org/copyright" rel="noreferrer">OpenStreetMap</a> contributors',
  });
  const createButton = (className, text) => createHtml("button", { type: "button", class: className }, text);
  const toggleButton = createButton("tiles-toggle", "Streets…");
  const confirmButton = createButton("tiles-confirm", "Load streets");
  const cancelButton = createButton("tiles-cancel", "Cancel");
  const warning = `Street tiles come from ${host}. Loading them tells that server your IP address and which area you view.`;
  const notice = createHtml("div", { class: "tiles-notice", hidden: "" }, createHtml("p", {}, warning), confirmButton, " ", cancelButton);
  const status = createHtml("p", { class: "tiles-status", role: "status" });

  function setTilesVisible(isVisible) {
    if (isVisible) tiles.addTo(map);
    else tiles.remove();
    map.getContainer().classList.toggle("has-tiles", isVisible);
    toggleButton.textContent = isVisible ? "Hide streets" : "Streets…";
    status.textContent = "";
    notice.hidden = true;
    toggleButton.focus();
  }

  toggleButton.onclick = () => (map.hasLayer(tiles) ? setTilesVisible(false) : (notice.hidden = !notice.hidden));
  confirmButton.onclick = () => setTilesVisible(true);
  cancelButton.onclick = () => setTilesVisible(false);
  tiles.on("tileerror", () => {
    map.getContainer().classList.remove("has-tiles");
    status.textContent = `Tiles from ${host} failed to load. You may be offline, or it may refuse pages that are opened as a file.`;
  });
  return createHtml("div", { class: "tiles" }, toggleButton, notice, status);
}
