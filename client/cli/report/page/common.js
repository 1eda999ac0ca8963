// What both pages are built from. `data` is a message of admin.proto, in protobuf's JSON mapping.

const data = JSON.parse(document.getElementById("data").textContent);

// Children that are strings become text, never markup. Those that are empty or false are left out.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(Boolean));
  return node;
}

const div = (className, ...children) => element("div", { className }, ...children);
const section = (title, ...children) => element("section", {}, element("h2", {}, title), ...children);
const figure = (name, value, note) =>
  div("figure", div("faint", name), element("b", {}, value), note && div("faint", note));

function showPage(kind, title, subtitle, ...parts) {
  document.title = `${title} · kerncache`;
  const header = element("header", {}, div("faint", `kerncache ${kind}`), element("h1", {}, title), div("faint", subtitle));
  document.querySelector("main").append(header, ...parts.filter(Boolean));
}

// Shows what stands between backticks as code.
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", {}, part) : part));

const seconds = (duration) => parseFloat(duration ?? "0");
const sum = (values) => values.reduce((a, b) => a + b, 0);
const formatNumber = (number) => Number(number).toLocaleString("en");
const formatCount = (count, one, many) => `${formatNumber(count)} ${Number(count) === 1 ? one : many}`;
const formatPercent = (part, whole) => (whole > 0 ? `${Math.round((100 * part) / whole)}%` : "-");
const formatDate = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });

function formatTime(time) {
  if (time === 0) return "0 s";
  if (time < 1) return `${Math.round(time * 1000)} ms`;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => time >= size);
  return `${(time / size).toFixed(1)} ${unit}`;
}

function formatSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return power === 0 ? `${bytes} B` : `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB`;
}

// Each part is a share of the full width, and the name of its colour in the style sheet.
function bar(className, parts) {
  const piece = ([share, colour]) =>
    element("div", { style: `width: ${100 * (share || 0)}%; background: var(--${colour})` });
  return div(`bar ${className}`, parts.map(piece));
}

// Shows the first rows, and the others on request.
function shortList(rows, shown) {
  if (rows.length <= shown + 1) return rows;
  const more = element("details", {}, element("summary", {}, `${rows.length - shown} more`), rows.slice(shown));
  return [...rows.slice(0, shown), more];
}

function causeRow(cause, longest, note) {
  const time = seconds(cause.time);
  const place = [cause.subject, cause.location].filter(Boolean).join(", ");
  return div(
    "row cause",
    element("b", {}, withCode(cause.summary)),
    element("b", { className: "number" }, time > 0 ? formatTime(time) : "-"),
    bar("", [[time / longest, cause.type === "WAIT" ? "waiting" : "compiling"]]),
    div("faint", [cause.extent, place].filter(Boolean).join(" · ")),
    element("p", {}, note),
  );
}

// `describe` gives the text for the pointer's place, or nothing.
function addTip(node, describe) {
  const tip = document.getElementById("tip");
  const move = (event) => {
    tip.textContent = describe(event) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${Math.max(0, event.clientY - tip.offsetHeight - 10)}px`;
  };
  node.addEventListener("pointermove", move);
  node.addEventListener("pointerdown", move);
  node.addEventListener("pointerleave", (event) => (tip.hidden ||= event.pointerType === "mouse"));
  return node;
}

addEventListener("scroll", () => (document.getElementById("tip").hidden = true));
