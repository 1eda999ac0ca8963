// The page of one run. `data` is a RunReport.

const ACTIVITIES = ["tracing", "compiling", "tuning", "waiting", "loading"];

const timeIn = (run, activities) => sum(activities.map((name) => seconds(run[name])));
const swatch = (colour, text) =>
  element("span", {}, element("i", { style: `background: var(--${colour})` }), text);

function figures(run) {
  const [duration, spent] = [seconds(run.duration), timeIn(run, ACTIVITIES)];
  const lookups = Number(run.hits) + Number(run.misses);
  return div(
    "figures",
    figure("Ran for", formatTime(duration), formatCount(data.processes, "process", "processes")),
    figure("Compiling and loading", formatTime(spent), `${formatPercent(spent, Math.max(duration, spent))} of the run`),
    figure("Time saved", formatTime(seconds(run.saved)), "wall time"),
    figure(
      "Hit rate",
      formatPercent(run.hits, lookups),
      [formatCount(run.hits, "hit", "hits"), formatCount(run.misses, "miss", "misses"),
       run.bypasses > 0 && formatCount(run.bypasses, "bypass", "bypasses")].filter(Boolean).join(", "),
    ),
  );
}

function causes() {
  const rows = data.causes.map((cause) => causeRow(cause, seconds(data.causes[0].time), withCode(cause.remedy)));
  const remark = data.is_partial
    ? "Some of this run's records were not kept, so causes and times may be missing."
    : rows.length === 0 && "It compiled nothing that kerncache saw.";
  return section("Causes", shortList(rows, 5), remark && div("faint", remark));
}

function timeline() {
  const view = new Timeline(data.lanes, data.names);
  const legend = div("legend", ACTIVITIES.map((name) => swatch(name, name)),
                     element("span", { className: "faint" }, "Point to see what it was, and drag to zoom.", view.reset));
  return section("Timeline", view.canvas, legend);
}

function comparison() {
  const runs = [["This run", data.run], data.previous && [`The run before, ${formatDate(data.previous.start_time)}`, data.previous]].filter(Boolean);
  const longest = Math.max(...runs.map(([, run]) => Math.max(seconds(run.duration), timeIn(run, ACTIVITIES))));
  const row = ([name, run]) => {
    const parts = ACTIVITIES.map((activity) => [seconds(run[activity]), activity]).filter(([time]) => time > 0);
    parts.push([Math.max(seconds(run.duration) - timeIn(run, ACTIVITIES), 0), "other"]);
    const legend = div("legend", parts.map(([time, activity]) => swatch(activity, `${activity} ${formatTime(time)}`)));
    legend.style.marginTop = 0;
    return div("row", div("", name), element("b", { className: "number" }, formatTime(seconds(run.duration))),
               bar("tall", parts.map(([time, activity]) => [time / longest, activity])), legend);
  };
  return section("Where the time went", runs.map(row));
}

showPage(
  "report",
  data.run.label,
  `Run ${data.run.id} · ${formatDate(data.run.start_time)} · ${data.run.user} on ${data.run.host} · ${data.run.directory}`,
  figures(data.run),
  causes(),
  data.lanes.length > 0 && timeline(),
  comparison(),
  data.advice.length > 0 &&
    section("To save more", element("ul", {}, data.advice.map((text) => element("li", {}, withCode(text))))),
);
