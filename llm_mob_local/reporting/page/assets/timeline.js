// Render a user's stays before a target. Times are local minutes since 00:00 on a Monday.
// A row is an index into the arrays of `data.stays`, which are sorted by user and time.

const MINUTES_PER_DAY = 24 * 60;
const MAX_LANES = 14;
const LANE = { left: 84, width: 272, top: 16, pitch: 20, height: 16 };
const RECENT_STAY_COUNT = 5;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

const toDay = (minute) => Math.floor(minute / MINUTES_PER_DAY);
const padTwoDigits = (number) => String(number).padStart(2, "0");
const formatTime = (minute) => `${padTwoDigits(Math.floor((minute % MINUTES_PER_DAY) / 60))}:${padTwoDigits(minute % 60)}`;
const findUserFirstRow = ({ stays }, row) => stays.user.indexOf(stays.user[row]);

function formatPlace(data, placeCode) {
  const { id, description } = data.places[placeCode];
  return description ? `place ${id} (${description})` : `place ${id}`;
}

function getEarlierRows(data, targetRow) {
  const firstRow = findUserFirstRow(data, targetRow);
  return Array.from({ length: targetRow - firstRow }, (_, index) => firstRow + index);
}

// Days are numbered from the first stay of the user that `row` belongs to.
function formatDay(data, row, day) {
  const firstDay = toDay(data.stays.start[findUserFirstRow(data, row)]);
  return `${WEEKDAYS[day % 7]}, day ${day - firstDay + 1}`;
}

// Durations are capped at `data.maxMinutes`, so such a stay may have lasted until the next one.
const isDurationCapped = (data, row) => data.stays.minutes?.[row] >= data.maxMinutes;

function formatDuration(data, row) {
  const minutes = data.stays.minutes[row];
  if (isDurationCapped(data, row)) return `${Math.round(minutes / 60)} h or more`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function formatStay(data, row) {
  const { start, minutes, place } = data.stays;
  const startTime = `${formatDay(data, row, toDay(start[row]))}, ${formatTime(start[row])}`;
  const duration = minutes ? `, for ${formatDuration(data, row)}` : "";
  return `${startTime}${duration}: ${formatPlace(data, place[row])}`;
}

// Split a stay into one segment per day. A segment's `from` and `to` are minutes since that midnight.
function splitStayByDay(data, row) {
  const { start, minutes } = data.stays;
  const splitInterval = (from, to, isUncertain) => {
    const dayCount = toDay(Math.max(from, to - 1)) - toDay(from) + 1;
    return Array.from({ length: dayCount }, (_, index) => {
      const day = toDay(from) + index;
      const midnight = day * MINUTES_PER_DAY;
      return { row, day, isUncertain, from: Math.max(from - midnight, 0), to: Math.min(to - midnight, MINUTES_PER_DAY) };
    });
  };
  const end = start[row] + (minutes?.[row] ?? 0);
  const segments = splitInterval(start[row], end, false);
  if (isDurationCapped(data, row) && start[row + 1] > end) segments.push(...splitInterval(end, start[row + 1], true));
  return segments;
}

// Return the last lanes up to `lastDay`, as { day, dayCount }. Consecutive empty days share a lane.
function buildLanes(lastDay, activeDays) {
  const days = [...new Set([...activeDays, lastDay])].filter((day) => day <= lastDay).sort((a, b) => a - b);
  const lanes = [];
  for (const [index, day] of days.entries()) {
    const emptyDayCount = index ? day - days[index - 1] - 1 : 0;
    if (emptyDayCount) lanes.push({ day: day - emptyDayCount, dayCount: emptyDayCount });
    lanes.push({ day, dayCount: 1 });
  }
  return lanes.slice(-MAX_LANES).filter(({ dayCount }, index) => index > 0 || dayCount === 1);
}

function renderTimeline(data, targetRow) {
  const { start, place } = data.stays;
  const segments = getEarlierRows(data, targetRow).flatMap((row) => splitStayByDay(data, row));
  const segmentsByDay = Map.groupBy(segments, (segment) => segment.day);
  const lanes = buildLanes(toDay(start[targetRow]), segmentsByDay.keys());
  const toX = (minute) => LANE.left + (LANE.width * minute) / MINUTES_PER_DAY;
  const toY = (laneIndex) => LANE.top + LANE.pitch * laneIndex;

  const laneElements = lanes.map(({ day, dayCount }, laneIndex) => {
    const y = toY(laneIndex);
    if (dayCount > 1) {
      const text = `${dayCount.toLocaleString("en")} days with no stay`;
      return createSvg("text", { class: "gap", x: toX(MINUTES_PER_DAY / 2), y: y + 12 }, text);
    }
    return createSvg(
      "g",
      { class: "day" },
      createSvg("text", { y: y + 12 }, formatDay(data, targetRow, day)),
      createSvg("rect", { x: toX(0), y, width: LANE.width, height: LANE.height }),
    );
  });
  const bars = lanes.flatMap(({ day }, laneIndex) =>
    (segmentsByDay.get(day) ?? []).map(({ row, from, to, isUncertain }) => {
      const className = `stay ${place[row] === place[targetRow] ? "truth" : ""} ${isUncertain ? "uncertain" : ""}`;
      const box = { x: toX(from), y: toY(laneIndex), width: Math.max(4, toX(to) - toX(from)), height: LANE.height };
      return { row, isUncertain, shape: createSvg("rect", { class: className, ...box }) };
    }),
  );
  const items = [...Map.groupBy(bars, (bar) => bar.row)]
    .sort(([leftRow], [rightRow]) => leftRow - rightRow)
    .map(([row, stayBars]) => ({ text: formatStay(data, row), shapes: stayBars.map((bar) => bar.shape) }));
  const targetCentre = { cx: toX(start[targetRow] % MINUTES_PER_DAY), cy: toY(lanes.length - 1) + LANE.height / 2 };

  const graphic = createSvg(
    "svg",
    { viewBox: `0 0 364 ${toY(lanes.length)}`, role: "group", "aria-label": "Timeline" },
    [0, 6, 12, 18].map((hour) => createSvg("text", { x: toX(60 * hour), y: 10 }, formatTime(60 * hour))),
    laneElements,
    bars.map((bar) => bar.shape),
    createSvg("circle", { class: "target", ...targetCentre, r: 5.5 }),
  );
  const caption =
    "The ring is the target, and dark green stays are at its place." +
    (bars.some((bar) => bar.isUncertain) ? " A stay fades where its recorded length ends: it may have gone on." : "");
  return createHtml("figure", { class: "timeline" }, enableSelection(graphic, items, "stay"), createHtml("figcaption", {}, caption));
}

function renderRecentStays(data, targetRow) {
  const rows = getEarlierRows(data, targetRow).slice(-RECENT_STAY_COUNT);
  const items = rows.map((row) => createHtml("li", {}, formatStay(data, row)));
  return createHtml("div", { class: "past" }, createHtml("h4", {}, "Just before"), createHtml("ol", {}, items));
}
