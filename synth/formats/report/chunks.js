/** A route, or a switch tree with each node once. `most` limits the names at either end of a tree. */
function wayName(routes, most = Infinity) {
  const inner = [];
  for (const route of routes) route.slice(1, -1).forEach((node, depth) => (inner[depth] ??= []).push(node));
  return [routes.map((route) => route[0]), ...inner, routes.map((route) => route.at(-1))].map((nodes) => nodeNames(nodes, most)).join(" → ");
}

/** A box for a whole number from 0 to `most`, which never shows another number than the one that counts. */
class NumberBox {
  constructor(input, most) {
    Object.assign(this, { input, most, value: 0 });
    input.max = most;
    input.nextElementSibling.textContent = most ? `of 0–${most}` : "the only one";
    input.addEventListener("input", () => {
      if (input.value !== "") this.set(input.valueAsNumber);
      else if (input.validity.badInput) this.set(this.value);
    });
    input.addEventListener("blur", () => this.set(this.value));
  }

  /** While the box is empty, its placeholder shows the number. */
  set(number) {
    this.value = clamp(Math.floor(number), 0, this.most);
    this.input.value = this.input.placeholder = this.value;
  }
}

/** The controls that choose a chunk. They call `onchange` when the user has chosen another. */
class Chooser {
  constructor(blocks, transfers, onchange) {
    Object.assign(this, { blocks, transfers, onchange });
    this.byPair = blocks.holders === "ROW";
    this.byRank = !blocks.isListed && blocks.count > 1;
    const shown = { group: data.groups.length > 1, from: this.byRank, to: this.byRank && this.byPair, block: blocks.isListed };
    for (const [id, show] of Object.entries(shown)) $(id).parentElement.hidden = !show;
    if (this.byPair) $("owner").textContent = "from";
    this.group = new NumberBox($("group"), data.groups.length - 1);
    this.block = new NumberBox($("block"), blocks.count - 1);
    this.slice = new NumberBox($("slice"), data.slices - 1);
    this.nameRanks();
    this.setBlock(Math.max(blocks.firstMoving(), 0));
    $("chooser").oninput = ({ target }) => {
      const [from, to] = [$("from").selectedIndex, $("to").selectedIndex];
      if (target.id === "group") this.nameRanks();
      if (target.tagName === "SELECT") this.setBlock(this.byPair ? from * blocks.n + to : from);
      else if (target.id !== "slice") this.takeUsualSlice();
      onchange();
    };
  }

  get members() { return data.groups[this.group.value]; }

  get chunk() { return this.block.value * data.slices + this.slice.value; }

  /** Put the group's ranks into the menus, and into the table of a pattern's blocks. */
  nameRanks() {
    const { blocks } = this;
    for (const select of [$("from"), $("to")]) {
      const position = Math.max(select.selectedIndex, 0);
      select.replaceChildren(...this.members.map((node) => element("option", data.ids[node])));
      select.selectedIndex = position;
    }
    $("listed").hidden = !blocks.isListed;
    if (!blocks.isListed) return;
    const follow = (block) => {
      this.setBlock(block);
      this.onchange();
    };
    const journey = (block) => blocks.journey(block, this.members) + (blocks.moves(block) ? "" : " (stays)");
    const row = (block) => tableRow(`block ${block}`, wrapping(button(journey(block), () => follow(block))), size(blocks.size(block)));
    new Table($("blocks")).show([...Array(blocks.count).keys()], row);
  }

  setBlock(block) {
    const { n } = this.blocks;
    this.block.set(block);
    $("from").selectedIndex = this.byPair ? Math.floor(block / n) : block % n;
    $("to").selectedIndex = block % n;
    this.takeUsualSlice();
  }

  /** Choose the first of the block's slices that take its most common path. */
  takeUsualSlice() {
    this.paths = this.transfers.paths(this.group.value, this.block.value);
    this.slicesOn = new Map();
    for (const { links, count } of this.paths) this.slicesOn.set(links, (this.slicesOn.get(links) ?? 0) + count);
    const most = largest([...this.slicesOn.values()]);
    this.slice.set(this.paths.find(({ links }) => this.slicesOn.get(links) === most).first);
  }

  /** Choose a block that a rank sends, or else one that it receives, if the rank is in a group. */
  pick(node) {
    const group = data.groups.findIndex((members) => members.includes(node));
    if (group < 0) return;
    const { blocks } = this;
    this.group.set(group);
    this.nameRanks();
    const position = this.members.indexOf(node);
    const firstAt = (end) => blocks.firstMoving((block) => blocks.positions(end, block).includes(position));
    const choices = this.byRank && !this.byPair ? [position] : [firstAt(blocks.holders), firstAt(blocks.wanters)];
    this.setBlock(choices.find((block) => block >= 0) ?? this.block.value);
    this.onchange();
  }

  /** What the chosen chunk is, in the words of `synth show`. */
  title() {
    const block = this.block.value;
    const journey = this.blocks.journey(block, this.members);
    return `Chunk ${this.chunk} (slice ${this.slice.value} of block ${block}, ${journey}): ${size(this.blocks.size(block) / data.slices)}`;
  }

  /** How many of the block's slices cross the same links as the chosen one. */
  company() {
    if (data.slices === 1) return "";
    const count = this.slicesOn.get(this.paths.findLast(({ first }) => first <= this.slice.value).links);
    const block = `the block of ${size(this.blocks.size(this.block.value))}`;
    return `This path carries ${count.toLocaleString("en")} of the ${counted(data.slices, "slice")} of ${block}.`;
  }

  /** The nodes to mark, each with a word: the chunk's ends unless they are all ranks, and where its sum is completed. */
  marks(moves) {
    const { blocks, transfers } = this;
    const marks = new Map();
    const mark = (node, word) => marks.set(node, marks.has(node) ? `${marks.get(node)}, ${word}` : word);
    for (const [end, word] of [[blocks.holders, "from"], [blocks.wanters, "to"]]) {
      const positions = blocks.positions(end, this.block.value);
      if (positions.length < blocks.n) for (const position of positions) mark(this.members[position], word);
    }
    const sums = moves.filter(({ t }) => transfers.reduces[t] || new Set(transfers.routes(t).map((route) => route[0])).size > 1);
    const last = sums.filter(({ step }) => step === sums.at(-1).step);
    for (const node of new Set(last.flatMap(({ t }) => transfers.routes(t).map((route) => route.at(-1))))) mark(node, "sum");
    return marks;
  }
}
