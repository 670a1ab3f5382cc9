"""A binary heap in two arrays, for compiled loops. Its least key is `keys[0]`, with the item `items[0]`."""

from typing import Any

from topologies.support.compiled import Floats, Ints, inlined


@inlined
def push(keys: Floats, items: Ints, size: int, key: Any, item: Any) -> int:
    """Add `item` under `key` to a heap of `size` entries, and return the new size."""
    hole = size
    while hole and keys[(hole - 1) >> 1] > key:
        parent = (hole - 1) >> 1
        keys[hole], items[hole] = keys[parent], items[parent]
        hole = parent
    keys[hole], items[hole] = key, item
    return size + 1


@inlined
def pop(keys: Floats, items: Ints, size: int) -> int:
    """Remove the entry of least key from a heap of `size` entries, and return the new size."""
    last, hole, child = size - 1, 0, 1
    while child < last:
        child += keys[child + 1] < keys[child]  # without a branch, which would often be mispredicted
        if keys[last] <= keys[child]:
            break
        keys[hole], items[hole] = keys[child], items[child]
        hole, child = child, 2 * child + 1
    keys[hole], items[hole] = keys[last], items[last]
    return last
