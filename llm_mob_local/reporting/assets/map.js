// The map of every page. It needs Leaflet, as `L`, and elements.js and basemap.js.
// A position is [longitude, latitude], or [x, y] where the data's coordinates are not degrees.

const FIT_PADDING = { paddingTopLeft: [36, 64], paddingBottomRight: [68, 44] }; // pixels, which clear the controls
const ZOOM = { singlePoint: 14, maxFit: 15, closeUp: 16, max: 19 };
const SELECTION_COLOUR = "#0b5a94";
const TOOLTIP_MARGIN = 24; // pixels below a tooltip, so that no label covers the selection
const MARKER_GAP = 3; // pixels
const ATTRIBUTION =
  '<a href="https://www.geonames.org" rel="noreferrer">GeoNames</a> ' +
  '(<a href="https://creativecommons.org/licenses/by/4.0/" rel="noreferrer">CC BY 4.0</a>), ' +
  '<a href="https://www.soest.hawaii.edu/pwessel/gshhg/" rel="noreferrer">GSHHG</a>';

function formatMetres(metres) {
  const format = (number) => number.toLocaleString("en", { maximumSignificantDigits: 2 });
  return metres < 995 ? `${format(Math.round(metres))} m` : `${format(metres / 1000)} km`;
}

// Leaflet parses a string as HTML, so all text from the data is passed to it as elements.
class MapView {
  element; // the caller attaches this to the document
  onSelect = () => {}; // called with the key of a clicked shape or marker
  #map;
  #meridian;
  #labels = [];
  #layers; // a Leaflet layer group for each type of content
  #shapes = new Map(); // by key
  #markers = [];
  #selectedKey;
  #fitPositions = [];
  #isFitted = true; // false once the view has changed, after which a resize keeps it

  // `origin` is any position in the data. `leafletOptions` are passed to `L.map`.
  constructor(origin, leafletOptions = {}) {
    const basemap = JSON.parse(getElement("basemap").textContent); // null if coordinates are not degrees
    const container = createHtml("div", { id: "map", role: "application", "aria-label": "Map" });
    this.element = createHtml("div", { class: "map-frame" }, container);
    this.#meridian = basemap ? origin[0] : null;
    const map = (this.#map = L.map(container, {
      crs: basemap ? L.CRS.EPSG3857 : L.CRS.Simple,
      center: this.#toLatLng(origin),
      zoom: ZOOM.singlePoint,
      minZoom: basemap ? 1 : -10,
      maxZoom: ZOOM.max,
      zoomSnap: 0.25,
      zoomAnimation: false,
      fadeAnimation: false,
      inertia: false,
      zoomControl: false,
      trackResize: false,
      ...leafletOptions,
    }));
    map.createPane("land").style.zIndex = 100; // below the street tiles
    map.createPane("dots").style.zIndex = 300;
    map.createPane("shapes").style.zIndex = 350;
    map.createPane("labels").style.zIndex = 450; // above shapes, and below markers
    map.attributionControl.setPrefix('<a href="https://leafletjs.com" rel="noreferrer">Leaflet</a>');
    this.#layers = Object.fromEntries(["dots", "shapes", "selection", "markers", "labels"].map((name) => [name, L.layerGroup().addTo(map)]));
    this.#addZoomButtons();
    if (basemap) {
      this.#labels = basemap.labels;
      addLand(map, basemap, this.#meridian);
      L.control.scale({ imperial: false }).addTo(map);
      map.attributionControl.addAttribution(ATTRIBUTION);
      this.element.append(createTileControl(map, basemap.tileUrl));
    }
    map.on("movestart", () => (this.#isFitted = false));
    map.on("moveend", () => this.#layOutOverlays());
    new ResizeObserver(() => this.updateSize()).observe(container);
  }

  // In metres, or in the data's units.
  measureDistance(from, to) {
    return this.#map.distance(this.#toLatLng(from), this.#toLatLng(to));
  }

  // Draw grey points below the shapes. They form one path, as there can be tens of thousands.
  setDots(positions) {
    const segments = positions.map((position) => this.#toLatLng(position)).map((point) => [point, point]);
    const style = { color: "#aab2bd", weight: 3, smoothFactor: 0, interactive: false, className: "dots", pane: "dots" };
    this.#layers.dots.clearLayers().addLayer(L.polyline(segments, style));
  }

  // A shape is { key, name, position, style }, with either `vertices` or a `radius` in pixels.
  // Later shapes are drawn on top. Returns their SVG elements.
  setShapes(shapes) {
    this.#layers.shapes.clearLayers();
    this.#shapes.clear();
    return shapes.map((shape) => {
      const layer = this.#createLayer(shape, { pane: "shapes", ...shape.style }).addTo(this.#layers.shapes);
      layer.on("click", () => this.onSelect(shape.key));
      this.#shapes.set(shape.key, shape);
      return layer.getElement();
    });
  }

  // A marker is { key, name, position, text, className, size }, with `size` in pixels.
  // One that would overlap an earlier marker is displaced, with a line to its position.
  setMarkers(markers) {
    this.#markers = markers;
    this.#layOutOverlays();
  }

  // Outline and name the shape or marker with this key, if there is one.
  select(key) {
    this.#selectedKey = key;
    this.#layOutOverlays();
  }

  // Show all of `positions`. The Fit button returns to this view.
  fit(positions = this.#fitPositions) {
    this.#fitPositions = positions;
    if (positions.length && this.#map.getSize().x) {
      const bounds = L.latLngBounds(positions.map((position) => this.#toLatLng(position)));
      const isSinglePoint = bounds.getNorthEast().equals(bounds.getSouthWest());
      this.#map.fitBounds(bounds, { ...FIT_PADDING, maxZoom: isSinglePoint ? ZOOM.singlePoint : ZOOM.maxFit, animate: false });
    }
    this.#isFitted = true;
  }

  zoomTo(position) {
    this.#map.setView(this.#toLatLng(position), Math.max(this.#map.getZoom(), ZOOM.closeUp), { animate: false });
  }

  panIntoView(position) {
    if (this.#map.getSize().x) this.#map.panInside(this.#toLatLng(position), { ...FIT_PADDING, animate: false });
  }

  // Call this after attaching `element`, to lay out the map without waiting for the next frame.
  updateSize() {
    const wasFitted = this.#isFitted;
    const previousSize = this.#map.getSize();
    this.#map.invalidateSize();
    if (wasFitted && !this.#map.getSize().equals(previousSize)) this.fit();
  }

  #toLatLng([x, y]) {
    return L.latLng(y, this.#meridian === null ? x : wrapLongitude(x, this.#meridian));
  }

  #createLayer({ vertices, position, radius }, style) {
    if (vertices) return L.polygon(vertices.map((vertex) => this.#toLatLng(vertex)), { ...style, smoothFactor: 0 });
    return L.circleMarker(this.#toLatLng(position), { ...style, radius });
  }

  #addZoomButtons() {
    const buttons = [
      ["zoom-in", "+", "Zoom in", () => this.#map.zoomIn()],
      ["zoom-out", "−", "Zoom out", () => this.#map.zoomOut()],
      ["zoom-fit", "Fit", "Fit the map to its content", () => this.fit()],
    ].map(([id, text, label, onclick]) =>
      Object.assign(createHtml("button", { id, type: "button", "aria-label": label }, text), { onclick }),
    );
    this.element.append(createHtml("div", { class: "zoom" }, buttons));
    this.#map.on("keydown", ({ originalEvent: event }) => {
      if (event.key === "0" && !event.ctrlKey && !event.metaKey) this.fit();
    });
  }

  // Markers, the selection and labels depend on pixel distances, so they are recreated when the view changes.
  #layOutOverlays() {
    for (const name of ["selection", "markers", "labels"]) this.#layers[name].clearLayers();
    const occupied = [];
    for (const marker of this.#markers) occupied.push(this.#addMarker(marker, occupied));
    const shape = this.#shapes.get(this.#selectedKey);
    if (shape) {
      const style = { color: SELECTION_COLOUR, weight: 3, fill: false, interactive: false, className: "selection" };
      const outline = this.#createLayer(shape, style).addTo(this.#layers.selection);
      const top = shape.vertices ? L.latLng(outline.getBounds().getNorth(), outline.getCenter().lng) : outline.getLatLng();
      this.#addTooltip(shape.name, top, shape.radius ?? 0);
    }
    const mapBox = this.#map.getContainer().getBoundingClientRect();
    for (const element of this.element.querySelectorAll(".leaflet-tooltip, .leaflet-control, .zoom, .tiles-toggle")) {
      const { left, top, right, bottom } = element.getBoundingClientRect();
      const margin = element.matches(".leaflet-tooltip") ? TOOLTIP_MARGIN : 0;
      occupied.push(L.bounds([left - mapBox.left, top - mapBox.top], [right - mapBox.left, bottom - mapBox.top + margin]));
    }
    for (const label of createLabels(this.#map, this.#labels, this.#meridian, occupied)) label.addTo(this.#layers.labels);
  }

  // Returns the marker's bounds in pixels.
  #addMarker({ key, name, position, text, className, size }, occupied) {
    const exactPosition = this.#toLatLng(position);
    const exactPoint = this.#map.latLngToContainerPoint(exactPosition);
    const bounds = this.#findFreeBounds(exactPoint, size + MARKER_GAP, occupied);
    const isDisplaced = bounds.getCenter().distanceTo(exactPoint) > 1;
    const shownPosition = isDisplaced ? this.#map.containerPointToLatLng(bounds.getCenter()) : exactPosition;
    if (isDisplaced) {
      const style = { color: "#1f2937", weight: 1.5, interactive: false };
      L.polyline([exactPosition, shownPosition], style).addTo(this.#layers.markers);
      L.circleMarker(exactPosition, { ...style, radius: 1.5, fillOpacity: 1 }).addTo(this.#layers.markers);
    }
    const isSelected = key === this.#selectedKey;
    const icon = L.divIcon({
      html: createHtml("span", {}, text),
      className: `marker ${className} ${isSelected ? "selected" : ""}`,
      iconSize: [size, size],
    });
    L.marker(shownPosition, { icon, title: name, keyboard: false })
      .on("click", () => this.onSelect(key))
      .addTo(this.#layers.markers);
    if (isSelected) this.#addTooltip(name, shownPosition, size / 2);
    return bounds;
  }

  // Search outwards from `point` for a square that overlaps none of the `occupied` bounds.
  #findFreeBounds(point, size, occupied) {
    const viewport = L.bounds([0, 0], this.#map.getSize());
    const halfSize = L.point(size / 2, size / 2);
    const toBounds = (centre) => L.bounds(centre.subtract(halfSize), centre.add(halfSize));
    const isFree = (bounds) => !occupied.some((other) => other.overlaps(bounds));
    if (isFree(toBounds(point)) || !viewport.contains(point)) return toBounds(point);
    for (let radius = 1.5 * size; radius < viewport.max.x; radius += size / 2) {
      for (let step = 0; step < 12; step++) {
        const angle = (step * Math.PI) / 6;
        const bounds = toBounds(point.add([radius * Math.cos(angle), -radius * Math.sin(angle)]).round());
        if (viewport.contains(bounds) && isFree(bounds)) return bounds;
      }
    }
    return toBounds(point);
  }

  #addTooltip(name, position, offset) {
    L.tooltip(position, { content: createHtml("span", {}, name), direction: "top", offset: [0, -offset], permanent: true, opacity: 1 })
      .addTo(this.#layers.selection);
  }
}
