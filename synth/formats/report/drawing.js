/** The canvas's context, cleared, and sized to its box in CSS pixels. */
function cleared(canvas) {
  const ratio = window.devicePixelRatio || 1;
  canvas.width = canvas.clientWidth * ratio;
  canvas.height = canvas.clientHeight * ratio;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  return pen;
}

const middle = ([ax, ay, cx, cy, bx, by]) => [(ax + bx) / 4 + cx / 2, (ay + by) / 4 + cy / 2];

const DAMAGE = { failed: "#d11a2a", slow: "#8a3ffc" };
const SIDES = [[0, 1], [0, -1], [1, 0], [-1, 0]];
const READABLE_GAP = 60; // pixels between neighbouring ranks
const MOST_NAMES = 1500; // in view at once

/** The network on a canvas that zooms and pans. */
class Drawing {
  constructor(canvas, data) {
    Object.assign(this, { canvas, data, strokes: [], marks: new Map(), chosen: -1, zoom: 1, panX: 0, panY: 0 });
    const xs = data.x.concat(data.src.map((node, link) => data.x[node] + data.stubX[link]));
    const ys = data.y.concat(data.src.map((node, link) => {
      const bulge = (data.bend[link] * (data.x[data.dst[link]] - data.x[node])) / 2;
      return data.y[node] + data.stubY[link] + bulge;
    }));
    this.box = { left: smallest(xs), right: largest(xs), top: smallest(ys), bottom: largest(ys) };
    this.failed = new Set(data.faults.map(({ node }) => node));
    this.inRow = new Set(data.y.filter((_, node) => data.isRank[node])).size === 1;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const [x, y] = [event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2];
      this.zoomBy(Math.exp(-event.deltaY / 400), x, y);
    }, { passive: false });
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons) this.pan(event.movementX, event.movementY);
    });
    canvas.addEventListener("dblclick", () => this.fit());
  }

  /** The median distance from a rank, or from a switch, to the nearest node on the page, from a sample. */
  usualSpacing(ofRanks) {
    const { x, y, isRank } = this.data;
    const nodes = [...isRank.keys()].filter((node) => isRank[node] === ofRanks);
    const gaps = nodes
      .filter((_, i) => i % Math.ceil(nodes.length / 100) === 0)
      .map((a) => smallest(x.map((_, b) => Math.hypot(x[a] - x[b], (y[a] - y[b]) * this.aspect) || Infinity)));
    return gaps.sort((a, b) => a - b)[gaps.length >> 1];
  }

  /** Around a point, which is measured from the middle of the canvas. */
  zoomBy(factor, x = 0, y = 0) {
    const zoom = clamp(this.zoom * factor, 1, 200);
    this.look(zoom, x + ((this.panX - x) * zoom) / this.zoom, y + ((this.panY - y) * zoom) / this.zoom);
  }

  pan(x, y) { this.look(this.zoom, this.panX + x, this.panY + y); }

  fit() { this.look(1, 0, 0); }

  /** Outline a link, or with -1 none, and bring it into view. */
  choose(link) {
    this.chosen = link;
    this.draw();
    if (link < 0) return;
    const [x, y] = middle(this.pieces(link)[0]);
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (x < 0 || y < 0 || x > width || y > height) this.pan(width / 2 - x, height / 2 - y);
  }

  /** Zoom in on a fault, far enough to read the names around it. */
  goTo(fault) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.zoom = clamp(READABLE_GAP / (this.spacing.rank * this.scale / this.zoom), 1, 200);
    this.draw();
    if (fault.node < 0) { // both ends of a link stay in view
      const [ax, ay, , , bx, by] = this.pieces(fault.links[0])[0];
      this.zoom = clamp(this.zoom * Math.min(1, 0.7 * width / Math.abs(bx - ax), 0.7 * height / Math.abs(by - ay)), 1, 200);
      this.draw();
    }
    const [x, y] = this.placeOf(fault);
    if (this.zoom > 1) this.pan(width / 2 - x, height / 2 - y);
    else this.fit();
  }

  /** Where a fault's sign stands. */
  placeOf({ node, links }) {
    if (node >= 0) return [this.x[node], this.y[node]];
    const pieces = this.pieces(links[0]);
    return pieces.length > 1 ? pieces[0].slice(4) : middle(pieces[0]);
  }

  look(zoom, panX, panY) {
    Object.assign(this, { zoom, panX, panY });
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  /** Draw `strokes` ({links, colour, weight, arrows}, bottom first) over the idle links, and mark nodes with words. */
  show(strokes, marks = new Map()) {
    Object.assign(this, { strokes, marks });
    this.draw();
  }

  draw() {
    const { data, box } = this;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const below = this.inRow ? 22 : 0; // for the names of hosts
    const [fitX, fitY] = [(width - 50) / (box.right - box.left), (height - 50 - below) / (box.bottom - box.top)];
    const stretch = this.inRow ? 3 : 1.5; // the most that one axis gains on the other, to fill the canvas
    const [x, y] = [Math.min(fitX, stretch * fitY, 1e4), Math.min(fitY, stretch * fitX, 1e4)];
    if (this.aspect !== y / x) {
      this.aspect = y / x;
      this.spacing = { rank: this.usualSpacing(true), switch: this.usualSpacing(false) };
    }
    [this.scale, this.scaleY] = [x * this.zoom, y * this.zoom];
    this.x = data.x.map((x) => (x - (box.left + box.right) / 2) * this.scale + width / 2 + this.panX);
    this.y = data.y.map((y) => (y - (box.top + box.bottom) / 2) * this.scaleY + (height - below) / 2 + this.panY);
    const gap = this.spacing.rank * this.scale;
    this.radius = clamp(Math.min(0.38 * gap, Math.max(0.3 * gap, 10)), 1.3, 15);
    this.half = clamp((this.spacing.switch * this.scale) / 5, 2.5, 10);
    const crowding = Math.sqrt(data.src.length / 200) / this.zoom;
    this.thickness = clamp(Math.min(this.radius / 2.6, 2.6 / crowding), 0.6, 3);
    const pen = cleared(this.canvas);
    const chosen = { links: this.chosen < 0 ? [] : [this.chosen], colour: "#1f2733", weight: 1 + 3 / this.thickness, arrows: true };
    const working = [...data.src.keys()].filter((link) => data.capacity[link]);
    for (const stroke of [{ links: working, colour: "#dde2ea" }, ...this.strokes, chosen]) {
      pen.strokeStyle = pen.fillStyle = stroke.colour;
      pen.lineWidth = this.thickness * (stroke.weight ?? 1);
      for (const link of stroke.links) this.drawLink(pen, link, stroke.arrows);
    }
    for (const fault of data.faults) this.drawFaultLines(pen, fault);
    const inView = [...data.ids.keys()].filter((node) =>
      this.x[node] > -20 && this.y[node] > -20 && this.x[node] < width + 20 && this.y[node] < height + 20);
    for (const node of inView) this.drawNode(pen, node);
    this.drawNames(pen, inView, width, height);
  }

  /** One direction of each link. Those of a failed node are thin, since they may be many. */
  drawFaultLines(pen, { links, kind, node }) {
    Object.assign(pen, { strokeStyle: DAMAGE[kind], lineWidth: node < 0 ? Math.max(this.thickness, 2) : 1 });
    pen.setLineDash(kind === "failed" ? [6, 4] : [2, 3]);
    for (const link of node < 0 ? links.slice(0, 1) : links.filter((link) => this.data.src[link] === node)) {
      this.drawLink(pen, link, false);
    }
    pen.setLineDash([]);
  }

  /** Marks and faults come first, so that they always find room. */
  drawNames(pen, nodes, width, height) {
    const { data } = this;
    const names = (this.names = new Names(pen, width, height));
    const near = (text, x, y, radius, sides, ...font) => {
      for (const side of sides) {
        const name = names.beside(text, x, y, radius, side, ...font);
        if (name) return name;
      }
      return null;
    };
    const crowded = nodes.length > MOST_NAMES;
    for (const node of crowded ? [] : nodes) {
      const reach = this.reach(node) * 0.85;
      names.take([this.x[node] - reach, this.y[node] - reach, this.x[node] + reach, this.y[node] + reach]);
    }
    const tag = (text, x, y, radius, sides, colour) => {
      const name = near(text, x, y, radius, sides, 12, 700) ?? near(text, x, y, radius + 14, sides, 12, 700);
      if (name) names.write(name, colour);
    };
    for (const fault of data.faults.filter(({ sign, links, node }) => sign && (links.length || node >= 0))) {
      const { kind, sign, node } = fault;
      const [x, y] = this.placeOf(fault);
      names.write({ text: kind === "failed" ? "✕" : "▼", x, y, pixels: 15, weight: 700, box: [x - 6, y - 6, x + 6, y + 6] }, DAMAGE[kind]);
      const radius = Math.max(node < 0 ? 0 : this.reach(node), 7);
      tag(node < 0 ? sign : `${this.label(node)} ${sign}`, x, y, radius, [[0, -1], [1, 0], [-1, 0], [0, 1]], DAMAGE[kind]);
    }
    for (const [node, word] of this.marks.size <= 8 ? this.marks : []) {
      tag(word, this.x[node], this.y[node], this.reach(node), [[0, -1], [1, -1], [-1, -1], ...SIDES], "#8a5a00");
    }
    if (crowded) return;
    const labels = new Map(nodes.map((node) => [node, this.label(node)]));
    const working = nodes.filter((node) => !this.failed.has(node));
    const ranks = working.filter((node) => data.isRank[node]);
    const gap = this.spacing.rank * this.scale;
    const inside = ranks.map((node) => names.inside(labels.get(node), this.x[node], this.y[node], this.radius));
    const longest = largest(ranks.map((node) => names.length(labels.get(node), 10)));
    const upright = this.inRow && longest + 3 > gap;
    const pixels = upright ? clamp(Math.floor(gap), 8, 11) : 10;
    const outside = this.inRow && inside.includes(null); // a row's names are all alike
    ranks.forEach((node, i) => {
      const sides = upright ? [[0, 1, true]] : SIDES;
      const name = (!outside && inside[i])
        || ((upright || gap >= 11) && near(labels.get(node), this.x[node], this.y[node], this.reach(node), sides, pixels));
      if (name) names.write(name);
    });
    const lowest = Math.min(Math.max(largest(this.y) + this.half + 14, ...names.written.map((name) => name.box[3])), height - 16);
    const hosts = new Map();
    for (const node of ranks) if (data.hosts[node]) hosts.set(data.hosts[node], [...(hosts.get(data.hosts[node]) ?? []), node]);
    for (const [host, own] of hosts) {
      const [x, y] = [this.x, this.y].map((values) => own.reduce((total, node) => total + values[node], 0) / own.length);
      const drop = this.inRow ? Math.max(lowest - y, this.radius) : this.radius;
      const name = near(host, x, y, drop, SIDES, 11, 600) ?? near(host, x, y, drop + 13, SIDES, 11, 600);
      if (name) names.write(name, "#667085");
    }
    for (const node of working.filter((node) => !data.isRank[node] && (this.half > 3.5 || !data.prefix[node]))) {
      const name = near(labels.get(node), this.x[node], this.y[node], this.half, [[0, 1], [0, -1]], 10);
      if (name) names.write(name);
    }
  }

  /** A part of a host is named without the host, whose name stands once. */
  label(node) {
    const name = this.data.ids[node].slice(this.data.prefix[node]);
    return name.length > 14 ? `…${name.slice(-13)}` : name;
  }

  reach(node) {
    return this.data.isRank[node] ? Math.max(this.radius, this.marks.has(node) ? 5 : 0) : this.half;
  }

  /** The start, control point and end of each piece of a link. The two directions run side by side. */
  pieces(link) {
    const { src, dst, bend, stubX, stubY } = this.data;
    const [ax, ay, bx, by] = [this.x[src[link]], this.y[src[link]], this.x[dst[link]], this.y[dst[link]]];
    let [sx, sy] = [stubX[link] * this.scale, stubY[link] * this.scaleY];
    if (sx || sy) [sx, sy] = [sx, sy].map((part) => part * Math.max((1.8 * this.radius) / Math.hypot(sx, sy), 1));
    const lines = sx || sy ? [[ax, ay, sx, sy], [bx - sx, by - sy, sx, sy]] : [[ax, ay, bx - ax, by - ay]];
    return lines.map(([x, y, dx, dy]) => {
      const aside = (0.65 * this.thickness) / (Math.hypot(dx, dy) || 1);
      [x, y] = [x - dy * aside, y + dx * aside];
      return [x, y, x + dx / 2 - dy * bend[link], y + dy / 2 + dx * bend[link], x + dx, y + dy];
    });
  }

  drawLink(pen, link, arrows) {
    for (const [ax, ay, cx, cy, bx, by] of this.pieces(link)) {
      pen.beginPath();
      pen.moveTo(ax, ay);
      if (this.data.bend[link]) pen.quadraticCurveTo(cx, cy, bx, by);
      else pen.lineTo(bx, by);
      pen.stroke();
      if (!arrows) continue;
      const length = Math.hypot(bx - ax, by - ay) || 1;
      const size = Math.min(2 + 1.3 * pen.lineWidth, length / 5) / length;
      const [x, y, dx, dy] = [...middle([ax, ay, cx, cy, bx, by]), (bx - ax) * size, (by - ay) * size];
      pen.beginPath();
      pen.moveTo(x + dx, y + dy);
      pen.lineTo(x - dx - 0.8 * dy, y - dy + 0.8 * dx);
      pen.lineTo(x - dx + 0.8 * dy, y - dy - 0.8 * dx);
      pen.fill();
    }
  }

  drawNode(pen, node) {
    const [x, y, isRank, marked] = [this.x[node], this.y[node], this.data.isRank[node], this.marks.has(node)];
    const [radius, half] = [this.reach(node), this.half];
    pen.beginPath();
    if (isRank) pen.arc(x, y, radius, 0, 2 * Math.PI);
    else pen.rect(x - half, y - half, 2 * half, 2 * half);
    pen.fillStyle = marked ? "#ffd84d" : isRank ? "white" : "#4a5568";
    pen.strokeStyle = isRank ? "#1f2733" : "white";
    if (this.failed.has(node)) Object.assign(pen, { fillStyle: "#fde3e5", strokeStyle: DAMAGE.failed });
    pen.lineWidth = clamp(radius / 5, 0.5, 1.2);
    pen.fill();
    pen.stroke();
  }

  nodeAt(x, y) {
    const far = this.x.map((_, node) => Math.hypot(this.x[node] - x, this.y[node] - y));
    const least = smallest(far);
    return least < Math.max(this.radius, 4) + 3 ? far.indexOf(least) : -1;
  }

  linkAt(x, y) {
    const far = this.data.src.map((_, link) => smallest(this.pieces(link).map(([ax, ay, cx, cy, bx, by]) => {
      const t = clamp(((x - ax) * (bx - ax) + (y - ay) * (by - ay)) / ((bx - ax) ** 2 + (by - ay) ** 2 || 1), 0, 1);
      const on = (a, c, b) => (1 - t) ** 2 * a + 2 * t * (1 - t) * c + t ** 2 * b;
      return Math.hypot(on(ax, cx, bx) - x, on(ay, cy, by) - y);
    })));
    const least = smallest(far);
    return least < 5 ? far.indexOf(least) : -1;
  }
}
