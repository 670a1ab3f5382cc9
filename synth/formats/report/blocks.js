/** The blocks of the collective: their sizes, and who holds and who wants each. */
class Blocks {
  constructor(record) {
    Object.assign(this, record);
    this.n = data.groups[0].length;
    this.isListed = typeof this.holders !== "string";
  }

  /** A list of one value stands for all blocks. */
  size(block) { return this.bytes[block] ?? this.bytes[0]; }

  isSum(block) { return this.sums[block] ?? this.sums[0]; }

  /** The positions at one `end` of a block, which is `holders` or `wanters`. */
  positions(end, block) {
    if (this.isListed) return end.members.slice(end.start[block], end.start[block + 1]);
    if (end === "EVERYONE") return [...Array(this.n).keys()];
    return [{ ROOT: this.root, ROW: Math.floor(block / this.n), COLUMN: block % this.n }[end]];
  }

  /** Whether a block has bytes that some rank still lacks. */
  moves(block) {
    const holders = new Set(this.positions(this.holders, block));
    const isLacked = this.positions(this.wanters, block).some((position) => !holders.has(position));
    return this.size(block) > 0 && (isLacked || (this.isSum(block) && holders.size > 1));
  }

  /** The first block that moves and passes a `test`, or -1. */
  firstMoving(test = () => true) {
    for (let block = 0; block < this.count; block++) if (test(block) && this.moves(block)) return block;
    return -1;
  }

  /** As in "summed from r0, r1 to r2", for a group with these `members`. */
  journey(block, members) {
    const [from, to] = [this.holders, this.wanters].map((end) => {
      const positions = this.positions(end, block);
      return positions.length === this.n && this.n > 1 ? "every rank" : nodeNames(positions.map((position) => members[position]), 6);
    });
    return `${this.isSum(block) ? "summed " : ""}from ${from} to ${to}`;
  }
}
