// What the map pages share: their data, map, table and URL state.

const URL_UPDATE_INTERVAL_MS = 150; // browsers limit the rate of history updates

// A missing value becomes undefined.
function decodeRows(columns) {
  const entries = Object.entries(columns);
  return entries[0][1].codes.map((_, index) =>
    Object.fromEntries(entries.map(([name, { values, codes }]) => [name, values[codes[index]]])),
  );
}

const hasPosition = (row) => row.latitude != null && row.longitude != null;
const getPosition = (row) => [row.longitude, row.latitude];
const formatCoordinates = (row) => `${row.latitude.toFixed(4)}, ${row.longitude.toFixed(4)}`;
const formatPlace = ({ location_id, description }) => (description ? `${description} (${location_id})` : `Place ${location_id}`);
const formatLocation = (row) => [row.locality, hasPosition(row) && formatCoordinates(row)].filter(Boolean).join(" · ");

function getDistinctPositions(rows) {
  const positions = new Map(rows.filter(hasPosition).map((row) => [`${row.latitude} ${row.longitude}`, getPosition(row)]));
  return [...positions.values()];
}

// Return undefined if no row has a position.
function createMap(rows) {
  const firstRow = rows.find(hasPosition);
  if (!firstRow) return undefined;
  const map = new MapView(getPosition(firstRow));
  document.querySelector("figure").prepend(map.element);
  map.updateSize();
  return map;
}

// The rows of #rows. They are a single tab stop, within which the arrow keys move the focus.
class SelectableTable {
  #body = getElement("rows");
  #rowsByKey = new Map();

  // `onSelect` is called with the key of a clicked row.
  constructor(onSelect) {
    this.#body.onclick = ({ target }) => onSelect(target.closest("tr").dataset.key);
    this.#body.onkeydown = (event) => {
      const buttons = [...this.#body.querySelectorAll("button")];
      const index = buttons.indexOf(event.target);
      const next = buttons[{ ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: buttons.length - 1 }[event.key]];
      if (!next || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#setTabStop(next);
      next.focus();
    };
  }

  // An entry is { key, name, details, leadingCells, trailingCells }. `details` are elements or lines of text.
  setRows(entries) {
    this.#rowsByKey.clear();
    for (const { key, name, details, leadingCells = [], trailingCells } of entries) {
      const button = createHtml("button", { type: "button", tabindex: -1 }, name);
      const lines = details.filter(Boolean).map((line) => (line instanceof Node ? line : createHtml("small", {}, line)));
      const nameCell = createHtml("td", { class: "place" }, button, lines);
      this.#rowsByKey.set(key, createHtml("tr", { "data-key": key }, leadingCells, nameCell, trailingCells));
    }
    this.#body.replaceChildren(...this.#rowsByKey.values());
  }

  // Highlight the row with this key, if there is one, and scroll the table (not the page) to it.
  select(key) {
    const selectedRow = this.#rowsByKey.get(key);
    for (const row of this.#rowsByKey.values()) row.ariaCurrent = row === selectedRow ? "true" : null;
    this.#setTabStop((selectedRow ?? this.#body).querySelector("button"));
    if (!selectedRow) return;
    const container = this.#body.closest(".scroll");
    const headerHeight = container.querySelector("thead").offsetHeight;
    const maxScrollTop = selectedRow.offsetTop - headerHeight;
    const minScrollTop = selectedRow.offsetTop + selectedRow.offsetHeight - container.clientHeight;
    container.scrollTop = Math.min(Math.max(container.scrollTop, minScrollTop), maxScrollTop);
  }

  #setTabStop(button) {
    for (const other of this.#body.querySelectorAll("button")) other.tabIndex = other === button ? 0 : -1;
  }
}

const createNumberCell = (...children) => createHtml("td", { class: "number" }, children);
const showError = (text) => (getElement("error").textContent = text);

// The state is kept in the URL fragment, so that a reload or a link restores it.
let pendingUrlUpdate;
let lastUrlUpdateTime = -Infinity;

function readState() {
  clearTimeout(pendingUrlUpdate); // it would overwrite the new fragment
  return new URLSearchParams(location.hash.slice(1));
}

// Entries without a value are omitted.
function writeState(state) {
  clearTimeout(pendingUrlUpdate);
  const updateUrl = () => {
    lastUrlUpdateTime = performance.now();
    history.replaceState(null, "", `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value != null))}`);
  };
  const delay = lastUrlUpdateTime + URL_UPDATE_INTERVAL_MS - performance.now();
  if (delay > 0) pendingUrlUpdate = setTimeout(updateUrl, delay);
  else updateUrl();
}

const data = JSON.parse(getElement("data").textContent);
const rows = decodeRows(data.columns);
const map = createMap(rows);
