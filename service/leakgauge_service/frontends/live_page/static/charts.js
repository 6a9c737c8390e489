// Draws each charted client's running totals, with Plotly.
import { byId, element, fill, setText } from "./show.js";

// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS = ["#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#1c2430"];
export const MAX_CHARTED = COLOURS.length;
const SYMBOLS = { alarm: "triangle-up", block: "square", "would block": "square-open" };
const TOTALS = ["queries", "matches", "members_exposed"];
const LABELS = { queries: "Queries", matches: "Matches", members_exposed: "Members exposed" };
const colours = new Map(); // by client, for as long as it is charted
let library; // a promise. The script is large, so it is loaded only after signing in.

function loadLibrary() {
  library ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), {
      onload: resolve,
      onerror: reject,
    });
    script.src = "static/plotly.min.js";
    document.head.append(script);
  });
  return library;
}

function assignColours(names) {
  for (const name of colours.keys()) {
    if (!names.includes(name)) colours.delete(name);
  }
  for (const name of names) {
    const taken = [...colours.values()];
    if (!colours.has(name))
      colours.set(
        name,
        COLOURS.find((colour) => !taken.includes(colour)),
      );
  }
}

/** Returns a client's totals over time. It works back from the present ones, step by step. */
function pointsOf(client, steps, start, now) {
  const totals = Object.fromEntries(TOTALS.map((name) => [name, client[name]]));
  const points = [{ time: now, ...totals }];
  for (const step of steps.toReversed()) {
    points.push({ time: step.last, ...totals });
    for (const name of TOTALS) totals[name] = Math.max(0, totals[name] - step[name]);
    points.push({ time: step.first, ...totals });
  }
  points.push({ time: start, ...totals });
  return points.reverse();
}

/** Returns an event's marks: one, or two where it is known only to lie between them. */
function marksOf({ time, kind, earliest, latest }) {
  const ends = earliest.queries === latest.queries ? [latest] : [earliest, latest];
  return ends.map((totals) => ({ time, kind, ...totals }));
}

function tracesOf({ name, points, marksByEvent }, x, y) {
  const valueOf = (point, axis) => (axis === "time" ? new Date(1000 * point.time) : point[axis]);
  const along = (list) => ({
    x: list.map((each) => valueOf(each, x)),
    y: list.map((each) => each[y]),
  });
  const color = colours.get(name);
  const marks = marksByEvent.flat();
  const bands = marksByEvent
    .filter((ends) => ends.length > 1)
    .map((ends) => ({
      ...along(ends),
      mode: "lines",
      line: { color, width: 10 },
      opacity: 0.3,
      hoverinfo: "skip",
    }));
  // Plotly reads markup in any text that it is given, so it is given no client's name.
  return [
    { ...along(points), mode: "lines", line: { color, width: 2 }, hoverinfo: "x+y" },
    {
      ...along(marks),
      mode: "markers",
      marker: { color, size: 10, symbol: marks.map((mark) => SYMBOLS[mark.kind]) },
      cliponaxis: false,
      hoverinfo: "skip",
    },
    ...bands,
  ];
}

function draw(id, lines, x, y) {
  const axis = {
    gridcolor: "#e9edf1",
    zerolinecolor: "#c5ccd5",
    fixedrange: true,
    automargin: true,
    nticks: 6,
  };
  const amount = { ...axis, type: "linear", rangemode: "nonnegative", hoverformat: ",.1~f" };
  const highest = Math.max(1, ...lines.map(({ points }) => points.at(-1)[y]));
  const layout = {
    margin: { l: 40, r: 12, t: 12, b: 40 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#55606e" },
    showlegend: false,
    xaxis:
      x === "time"
        ? { ...axis, type: "date", nticks: 4 }
        : { ...amount, title: { text: LABELS[x] } },
    yaxis: { ...amount, range: [-0.02 * highest, 1.06 * highest] },
  };
  const traces = lines.flatMap((line) => tracesOf(line, x, y));
  setText(
    byId(id).previousElementSibling,
    x === "time" ? LABELS[y] : `${LABELS[y]} against queries`,
  );
  return Plotly.react(byId(id), traces, layout, { displayModeBar: false, responsive: true });
}

export async function drawCharts({ service, clients, steps, events, period, now }) {
  assignColours(steps.map(([name]) => name));
  fill("legend", [...colours], ([name, colour]) => {
    const swatch = element("span", "");
    swatch.style.color = colour;
    return element("li", "", swatch, name);
  });

  // The charts begin with the period's first query, so that a young log fills them.
  const firsts = steps.map(([, own]) => own[0]?.first).filter(Boolean);
  const start = firsts.length ? Math.min(...firsts) : now - period;
  const lines = steps.map(([name, own]) => {
    const points = pointsOf(
      clients.find((client) => client.name === name),
      own,
      start,
      now,
    );
    const marksByEvent = events
      .filter((event) => event.client === name && event.latest && event.time >= start)
      .map(marksOf);
    // The line passes through its marks, which are more exact than its steps.
    points.push(...marksByEvent.flat());
    points.sort((one, other) => one.queries - other.queries || one.time - other.time);
    return { name, points, marksByEvent };
  });

  const exposure = service.estimates_members ? "members_exposed" : "matches";
  for (const id of ["exposure-chart", "against-chart"])
    byId(id).parentElement.hidden = !service.counts_matches;
  try {
    await loadLibrary();
    await draw("queries-chart", lines, "time", "queries");
    if (service.counts_matches) {
      await draw("exposure-chart", lines, "time", exposure);
      await draw("against-chart", lines, "queries", exposure);
    }
    setText(
      byId("charts-note"),
      "Lines are running totals. ▲ marks an alarm and ■ a block. A dry run would have blocked " +
        "somewhere in the request between two □. Within one request, matches and members " +
        "exposed are drawn as if they came evenly. " +
        `Tick up to ${MAX_CHARTED} clients in the table to chart them.`,
    );
  } catch {
    if (!window.Plotly) library = undefined;
    for (const figure of document.querySelectorAll("figure > div")) window.Plotly?.purge(figure);
    setText(byId("charts-note"), "The charts cannot be drawn. The table is still live.");
  }
}
