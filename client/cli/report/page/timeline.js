// Draws a lane for each process on one canvas, which stays quick with thousands of them.

const AXIS_HEIGHT = 24;
const MAX_LANES_HEIGHT = 640;
const MIN_NAMED_LANE_HEIGHT = 12;

class Timeline {
  constructor(lanes, names) {
    this.names = names;
    this.lanes = lanes.map((lane) => ({
      process: lane.process,
      items: lane.activities.map((activity, i) => ({
        activity: activity.toLowerCase(),
        start: lane.starts[i] / 1000,
        end: (Number(lane.starts[i]) + Number(lane.lengths[i])) / 1000,
        name: lane.names[i],
      })),
    }));
    this.lanes.sort((a, b) => a.process.localeCompare(b.process, "en", { numeric: true }));
    // Processes without a rank, such as a build's compilers, follow in the order of their start.
    const startOf = (lane) => (lane.process.startsWith("rank ") ? -1 : lane.items[0].start);
    this.lanes.sort((a, b) => startOf(a) - startOf(b));
    this.laneHeight = Math.min(26, MAX_LANES_HEIGHT / this.lanes.length);
    this.end = this.lanes.reduce((end, lane) => Math.max(end, lane.items.at(-1).end), 0.001);

    this.canvas = element("canvas", { role: "img", ariaLabel: "What each process did, over time" });
    this.canvas.style.height = `${AXIS_HEIGHT + this.laneHeight * this.lanes.length}px`;
    this.reset = element("button", { onclick: () => this.zoom(0, this.end) }, "Show all");
    this.zoom(0, this.end);
    this.followPointer();
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  get left() {
    return this.laneHeight < MIN_NAMED_LANE_HEIGHT ? 0 : Math.min(150, this.canvas.clientWidth / 5);
  }

  xOf(time) {
    return this.left + ((time - this.from) / (this.to - this.from)) * (this.canvas.clientWidth - this.left);
  }

  timeAt(x) {
    return this.from + ((x - this.left) / (this.canvas.clientWidth - this.left)) * (this.to - this.from);
  }

  zoom(from, to) {
    this.from = Math.max(from, 0);
    this.to = Math.max(to, this.from + 0.001);
    this.reset.hidden = from === 0 && to === this.end;
    this.draw();
  }

  followPointer() {
    addTip(this.canvas, (event) => this.describe(event.offsetX, event.offsetY));
    this.canvas.onpointerdown = (event) => {
      this.selection = [event.offsetX, event.offsetX];
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => {
      if (!this.selection) return;
      this.selection[1] = event.offsetX;
      this.draw();
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = (event) => {
      const [a, b] = (this.selection ?? [0, 0]).sort((a, b) => a - b);
      this.selection = null;
      if (event.type === "pointerup" && b - a > 8) this.zoom(this.timeAt(a), this.timeAt(b));
      else this.draw();
    };
  }

  describe(x, y) {
    const lane = this.lanes[Math.floor((y - AXIS_HEIGHT) / this.laneHeight)];
    const under = (lane?.items ?? []).filter((item) => this.xOf(item.start) <= x + 1 && x - 1 <= this.xOf(item.end));
    const [item] = under.sort((a, b) => b.end - b.start - (a.end - a.start));
    if (!item || x < this.left) return lane?.process;
    return `${lane.process}: ${item.activity} for ${formatTime(item.end - item.start)}\n${this.names[item.name]}`;
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (width === 0) return;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const colours = {};
    const use = (name) => (pen.fillStyle = colours[name] ??= style.getPropertyValue(`--${name}`));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${style.fontFamily}`;
    pen.textBaseline = "middle";

    this.drawAxis(pen, use, width, height);
    this.lanes.forEach((lane, i) => this.drawLane(pen, use, lane, AXIS_HEIGHT + i * this.laneHeight, width));
    if (!this.selection) return;
    pen.globalAlpha = 0.2;
    use("accent");
    pen.fillRect(this.selection[0], 0, this.selection[1] - this.selection[0], height);
  }

  drawAxis(pen, use, width, height) {
    const least = ((this.to - this.from) * 80) / (width - this.left);
    const steps = [0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
    const step = steps.find((step) => step >= least) ?? 3600 * Math.ceil(least / 3600);
    const [size, unit] = step >= 3600 ? [3600, "h"] : step >= 60 ? [60, "min"] : [1, "s"];
    for (let tick = Math.ceil(this.from / step); tick * step < this.to; tick++) {
      const x = this.xOf(tick * step);
      const text = `${Number(((tick * step) / size).toFixed(3))} ${unit}`;
      use("line");
      pen.fillRect(x, 4, 1, height);
      use("faint");
      if (x + 4 + pen.measureText(text).width < width) pen.fillText(text, x + 4, 10);
    }
  }

  drawLane(pen, use, lane, top, width) {
    const left = this.left;
    const height = Math.max(this.laneHeight * 0.82, 1);
    const scale = (width - left) / (this.to - this.from);
    for (const { activity, start, end } of lane.items) {
      if (end < this.from || start > this.to) continue;
      const from = Math.max(start, this.from);
      use(activity);
      pen.fillRect(left + (from - this.from) * scale, top, Math.max((end - from) * scale, 0.5) + 0.5, height);
    }
    if (left === 0) return;
    // Where there is little room, "rank 3, pid 4711" becomes "rank 3".
    let name = lane.process;
    const fits = (text) => pen.measureText(text).width < left - 8;
    if (!fits(name)) name = name.split(",")[0];
    while (!fits(name) && name.length > 2) name = `${name.slice(0, -2)}…`;
    use("text");
    pen.fillText(name, 0, top + height / 2);
  }
}
