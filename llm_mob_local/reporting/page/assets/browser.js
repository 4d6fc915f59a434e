// The case browser's entry point. cases.py defines the format of its data.
// All state is in the URL fragment, as in #user=7&hour=18&sample=1312: controls update it, and `renderState` reads it.

async function decodePayload(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const readState = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");

function startCaseBrowser(data) {
  data.cases.forEach((sample, index) => (sample.index = index));
  const filters = addFilters(data);
  let matches; // the samples that pass the filters
  let matchIndex; // the displayed sample's index in `matches`, or -1

  const getActiveFilters = () => filters.filter(({ select }) => select.value);
  const getFilterEntries = () => getActiveFilters().map(({ key, select }) => [key, select.value]);

  function formatStatus(sampleId) {
    if (matchIndex >= 0) return `Case ${(matchIndex + 1).toLocaleString("en")} of ${matches.length.toLocaleString("en")}`;
    if (!sampleId) return "No case fits these filters.";
    const exists = data.cases.some(({ id }) => String(id) === sampleId);
    return exists ? `Sample ${sampleId} does not fit these filters.` : `This page has no sample ${sampleId}.`;
  }

  function renderState(state) {
    for (const { key, select, choices } of filters) select.value = choices.includes(state.get(key)) ? state.get(key) : "";
    const conditions = getActiveFilters().map(({ select, getValue }) => [select.value, getValue]);
    matches = data.cases.filter((sample) => conditions.every(([expected, getValue]) => getValue(sample) === expected));
    const sampleId = state.get("sample");
    matchIndex = matches.findIndex(({ id }) => !sampleId || String(id) === sampleId);
    // The `disabled` attribute would remove the keyboard focus from the button.
    getElement("previous").ariaDisabled = matchIndex <= 0;
    getElement("next").ariaDisabled = matchIndex >= matches.length - 1;
    getElement("count").value = formatStatus(sampleId);
    getElement("case").replaceChildren(...(matchIndex >= 0 ? renderCase(data, matches[matchIndex]) : []));
  }

  function updateState(entries, historyMethod = "pushState") {
    const state = new URLSearchParams(entries);
    renderState(state);
    if (matchIndex >= 0) state.set("sample", matches[matchIndex].id);
    history[historyMethod](null, "", `#${state}`);
  }

  // Paging adds no history entry, so Back undoes the last filter change or jump.
  function showAdjacentCase(offset) {
    const sample = matches[matchIndex + offset];
    if (sample) updateState([...getFilterEntries(), ["sample", sample.id]], "replaceState");
  }

  function jumpToSample(event) {
    event.preventDefault();
    const sampleId = getElement("sample").value.trim();
    const passesFilters = matches.some(({ id }) => String(id) === sampleId);
    updateState([...(passesFilters ? getFilterEntries() : []), ["sample", sampleId]]);
  }

  function scrollToSection(state) {
    const sections = [...document.querySelectorAll("main > section")];
    const section = sections.find(({ id }) => id === state.get("section")) ?? getElement("case");
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }

  function restoreState() {
    const state = readState();
    renderState(state);
    if (state.size) scrollToSection(state);
  }

  // The default action of a section link would replace the state in the URL fragment.
  function handleSectionLink(event) {
    const state = readState();
    if (!state.size || !event.target.hash) return;
    event.preventDefault();
    state.set("section", event.target.hash.slice(1));
    history.pushState(null, "", `#${state}`);
    scrollToSection(state);
  }

  for (const { select } of filters) select.addEventListener("change", () => updateState(getFilterEntries()));
  getElement("previous").addEventListener("click", () => showAdjacentCase(-1));
  getElement("next").addEventListener("click", () => showAdjacentCase(1));
  getElement("clear").addEventListener("click", () => updateState([]));
  getElement("jump").addEventListener("submit", jumpToSample);
  document.querySelector("nav").addEventListener("click", handleSectionLink);
  addEventListener("hashchange", restoreState);
  restoreState();
}

startCaseBrowser(await decodePayload(getElement("payload").textContent));
