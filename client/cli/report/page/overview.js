// The page of all that the caller may see. `data` is an Overview.

const DAYS = 30;

// Adds up the hours by the reader's own days, the last of which is the day of the overview.
function daysOf(hours) {
  const days = new Map();
  for (let ago = DAYS - 1; ago >= 0; ago--) {
    const date = new Date(data.time);
    date.setDate(date.getDate() - ago);
    const name = date.toLocaleDateString("en", { month: "short", day: "numeric" });
    days.set(date.toDateString(), { name, hits: 0, misses: 0, saved: 0 });
  }
  for (const hour of hours) {
    // The 30 days began within the day before the first.
    const day = days.get(new Date(hour.start_time).toDateString()) ?? days.values().next().value;
    day.hits += Number(hour.hits);
    day.misses += Number(hour.misses);
    day.saved += seconds(hour.saved);
  }
  return [...days.values()];
}

function dayChart(title, days, colour, top, shareOf, describe) {
  const column = (day) => {
    const text = `${day.name}: ${describe(day)}`;
    const style = `height: ${100 * (shareOf(day) || 0)}%; background: var(--${colour})`;
    return addTip(element("div", { role: "img", ariaLabel: text }, element("div", { style })), () => text);
  };
  return section(title, div("faint", top), div("days", days.map(column)),
                 div("row faint", div("", days[0].name), div("", days.at(-1).name)));
}

function space(title, summary, unnamed) {
  const sizeOf = (group) => Number(group.total.stored_size);
  const groups = [...summary.groups].sort((a, b) => sizeOf(b) - sizeOf(a));
  const row = (group) =>
    div("row", div(group.labels[0] ? "" : "faint", group.labels[0] || unnamed),
        div("number", formatSize(sizeOf(group))), bar("", [[sizeOf(group) / sizeOf(groups[0]), "accent"]]));
  return section(title, groups.length > 0 ? shortList(groups.map(row), 6) : div("faint", "Nothing is stored."));
}

function costliestMisses(misses) {
  const row = ({ run, cause }) =>
    causeRow(cause, seconds(misses[0].cause.time), `${run.label} · ${run.user} · ${formatDate(run.start_time)} · run ${run.id}`);
  return section("Costliest misses", misses.length > 0 ? shortList(misses.map(row), 5) : div("faint", "No run has compiled anything."));
}

function tunedGemms(gemms) {
  const speedOf = (gemm) => gemm.cublas_microseconds / gemm.microseconds;
  const fastest = Math.max(1, ...gemms.map(speedOf));
  const row = (gemm) => {
    const baseline = gemm.problem.startsWith("conv") ? "cuDNN" : "cuBLAS";
    const theirs = gemm.cublas_microseconds > 0 ? `${gemm.cublas_microseconds.toFixed(1)} µs` : "no kernel";
    return div(
      "row",
      div("", gemm.problem),
      element("b", { className: "number" }, speedOf(gemm) > 0 ? `${speedOf(gemm).toFixed(2)}×` : "-"),
      bar("", [[speedOf(gemm) / fastest, speedOf(gemm) >= 1 ? "loading" : "waiting"]]),
      div("faint", `${gemm.microseconds.toFixed(1)} µs, ${baseline} ${theirs} · ${gemm.gpu_model} · ${formatCount(gemm.hits, "hit", "hits")}`),
    );
  };
  return section("Tuned GEMMs against cuBLAS", gemms.length > 0 ? shortList(gemms.map(row), 8) : div("faint", "None has been tuned."));
}

const days = daysOf(data.hours);
const [hits, misses, saved] = ["hits", "misses", "saved"].map((name) => sum(days.map((day) => day[name])));
const mostSaved = Math.max(...days.map((day) => day.saved));
const describeLookups = (hits, misses) => `${formatCount(hits, "hit", "hits")}, ${formatCount(misses, "miss", "misses")}`;

showPage(
  "overview",
  data.host,
  `The ${DAYS} days up to ${formatDate(data.time)}`,
  div(
    "figures",
    figure("Hit rate", formatPercent(hits, hits + misses), describeLookups(hits, misses)),
    figure("Time saved", formatTime(saved), "wall time"),
    figure("Runs", formatNumber(data.runs), "that are still on record"),
    figure("Disk", formatSize(Number(data.disk_size)),
           `of ${formatSize(Number(data.max_size))}, ${formatCount(data.by_namespace.total.entries, "entry", "entries")}`),
  ),
  div(
    "columns",
    dayChart("Hit rate by day", days, "loading", "100%", (day) => day.hits / (day.hits + day.misses),
             (day) => `${formatPercent(day.hits, day.hits + day.misses)} (${describeLookups(day.hits, day.misses)})`),
    dayChart("Time saved by day", days, "accent", formatTime(mostSaved), (day) => day.saved / mostSaved,
             (day) => formatTime(day.saved)),
  ),
  div(
    "columns",
    space("Space by user or team", data.by_namespace, ""),
    space("Space by label", data.by_label, "no label"),
    space("Space by torch", data.by_torch, "not from torch"),
  ),
  costliestMisses(data.costliest_misses),
  tunedGemms(data.gemms),
);
