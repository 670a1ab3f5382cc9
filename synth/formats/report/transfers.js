const ALL_STEPS = -1; // steps count from 0

/** The schedule's transfers. */
class Transfers {
  constructor(columns) {
    const totals = (values, total = 0) => Float64Array.from(values, (value) => (total += value));
    const starts = (lengths) => totals([0].concat(lengths));
    Object.assign(this, columns, {
      stepStart: starts(columns.stepLengths),
      wayStart: starts(columns.wayLengths),
      routeStart: starts(columns.routeLengths),
      rangeStart: starts(columns.rangeCounts),
      way: totals(columns.wayChanges),
      first: totals(columns.firstChanges),
      linkOf: new Map(data.src.map((node, link) => [node * data.ids.length + data.dst[link], link])),
    });
  }

  routes(t) {
    const routes = [];
    for (let r = this.wayStart[this.way[t]]; r < this.wayStart[this.way[t] + 1]; r++) {
      routes.push(this.nodes.slice(this.routeStart[r], this.routeStart[r + 1]));
    }
    return routes;
  }

  /** Each link of a route or a tree, once. */
  links(t) {
    const links = new Set();
    for (const route of this.routes(t)) {
      for (let i = 1; i < route.length; i++) links.add(this.linkOf.get(route[i - 1] * data.ids.length + route[i]));
    }
    return links;
  }

  /** The bytes on each link in a step, and the seconds that they keep it busy. */
  loads(step) {
    if (step === ALL_STEPS && this.total) return this.total;
    const [bytes, seconds] = [new Float64Array(data.src.length), new Float64Array(data.src.length)];
    const [first, end] = step === ALL_STEPS ? [0, this.way.length] : this.stepStart.slice(step, step + 2);
    for (let t = first; t < end; t++) {
      const efficiency = this.wayLengths[this.way[t]] > 1 ? data.treeEfficiency : 1;
      for (const link of this.links(t)) {
        bytes[link] += this.bytes[t];
        seconds[link] += this.bytes[t] / (efficiency * data.capacity[link]);
      }
    }
    if (step === ALL_STEPS) this.total = { bytes, seconds };
    return { bytes, seconds };
  }

  /** The moves of a group's chunks from `start` up to `stop`, each as its transfer `t`, its `step` and its own range. */
  moves(group, start, stop) {
    const members = new Set(data.groups[group]);
    const moves = [];
    for (let t = 0, step = 0; t < this.way.length; t++) {
      while (this.stepStart[step + 1] <= t) step++;
      for (let r = this.rangeStart[t]; r < this.rangeStart[t + 1]; r++) {
        const [low, high] = [Math.max(this.first[r], start), Math.min(this.first[r] + this.rangeLengths[r], stop)];
        if (low < high && members.has(this.routes(t)[0][0])) moves.push({ t, step, low, high });
      }
    }
    return moves;
  }

  /** A block's runs of slices, each as its `first` slice, their `count`, and a hash of the `links` that they cross. */
  paths(group, block) {
    const start = block * data.slices;
    const changes = new Map([[start, 0], [start + data.slices, 0]]);
    for (const { t, low, high } of this.moves(group, start, start + data.slices)) {
      const hash = sum([...this.links(t)].map(scrambled));
      changes.set(low, (changes.get(low) ?? 0) + hash);
      changes.set(high, (changes.get(high) ?? 0) - hash);
    }
    const ends = [...changes.keys()].sort((a, b) => a - b);
    let links = 0;
    return ends.slice(1).map((end, i) => ({ first: ends[i] - start, count: end - ends[i], links: (links += changes.get(ends[i])) }));
  }
}

/** The finalizer of MurmurHash3, so that sums over different sets of numbers differ. */
function scrambled(number) {
  let hash = number + 1;
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return (hash ^ (hash >>> 16)) >>> 0;
}
