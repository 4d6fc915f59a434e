// Render one case: its heading, timeline and map, and a card for each run's answer.
// A sample is an element of `data.cases`, with its `index` there and its `row` in `data.stays`.

function getOutcome(data, run, { row, index }) {
  const topPlace = run.answers[index]?.[0][0];
  if (topPlace === undefined) return "no answer";
  return topPlace === data.stays.place[row] ? "right" : "wrong";
}

function renderAnswer(data, run, sample) {
  const [ranking, thousandths, reason, thinking] = run.answers[sample.index] ?? [[], [], "Its stored row is about another target."];
  const items = ranking.map((placeCode, rank) =>
    createHtml(
      "li",
      {},
      thousandths.length ? createHtml("small", {}, `${(thousandths[rank] / 10).toFixed(1)}% `) : null,
      createHtml(placeCode === data.stays.place[sample.row] ? "mark" : "span", {}, formatPlace(data, placeCode)),
    ),
  );
  const outcome = getOutcome(data, run, sample);
  return createHtml(
    "article",
    { class: "answer", "data-outcome": outcome },
    createHtml("h4", {}, createHtml("span", {}, run.name), " ", createHtml("small", {}, outcome)),
    items.length ? createHtml("ol", {}, items) : null,
    createHtml("p", {}, reason),
    thinking ? createHtml("details", {}, createHtml("summary", {}, "Thinking"), createHtml("p", { class: "thinking" }, thinking)) : null,
  );
}

function renderCase(data, sample) {
  const { row, id } = sample;
  const { user, start, place } = data.stays;
  const startTime = `${formatDay(data, row, toDay(start[row]))}, at ${formatTime(start[row])}`;
  const truth = createHtml("mark", {}, formatPlace(data, place[row]));
  const hasProbabilities = data.runs.some((run) => run.answers[sample.index]?.[1].length);
  const note =
    "Each run lists the likeliest place first, and gives its reason. No answer counts as a miss." +
    (hasProbabilities ? " A percentage is the run's own probability for that place." : "");
  return [
    createHtml("h3", {}, `Sample ${id}: on ${startTime}, user ${data.users[user[row]]} went to `, truth),
    createHtml("div", { class: "grid" }, renderTimeline(data, row), renderCaseMap(data, sample), renderRecentStays(data, row)),
    createHtml("div", { class: "answers" }, data.runs.map((run) => renderAnswer(data, run, sample))),
    createHtml("p", {}, createHtml("small", {}, note)),
  ];
}
