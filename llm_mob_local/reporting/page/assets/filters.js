// The drop-down filters of the case browser. A filter is { key, select, choices, getValue }:
// `key` is its URL parameter, and `getValue` returns the choice that a sample matches.

const OUTCOMES = ["right", "wrong", "no answer"];

function addFilter(parent, key, title, choices, getValue) {
  const options = choices.map((choice) => createHtml("option", { value: choice }, choice));
  const select = createHtml("select", { name: key }, createHtml("option", { value: "" }, "any"), options);
  parent.append(createHtml("label", {}, title, select));
  return { key, select, choices, getValue };
}

function addFilters(data) {
  const { user, place } = data.stays;
  const attributes = [
    ["user", "User", ({ row }) => data.users[user[row]]],
    ["weekday", "Weekday", ({ weekday }) => weekday, WEEKDAYS],
    ["hour", "Hour", ({ hour }) => String(hour)],
    ["kind", "Kind of place", ({ kind }) => kind],
    ["category", "Category", ({ row }) => data.places[place[row]].category],
  ];
  const filters = [];
  for (const [key, title, getValue, fixedChoices] of attributes) {
    const values = new Set(data.cases.map(getValue).filter(Boolean));
    if (!values.size) continue;
    const choices = fixedChoices ?? [...values].sort(new Intl.Collator("en", { numeric: true }).compare);
    filters.push(addFilter(getElement("filters"), key, title, choices, getValue));
  }
  for (const run of data.runs) {
    const getValue = (sample) => getOutcome(data, run, sample);
    filters.push(addFilter(getElement("outcomes"), `run.${run.name}`, run.name, OUTCOMES, getValue));
  }
  return filters;
}
