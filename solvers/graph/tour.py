"""A short round trip through some nodes."""

import numpy as np

from topologies.support.compiled import Ints, compiled

_MOST_MOVES = 3000


@compiled
def tour(table: Ints, row_of: Ints, members: Ints) -> Ints:
    """The members in a cyclic order whose longest leg, and then whose length, is small.

    `table[row_of[u], v]` is the length from u to v. The nearest-neighbour tour is mended by 2-opt moves on
    its longest leg. Moves that gain nothing are taken too: they walk the gap to where it can close.
    """
    n = len(members)
    order = members.copy()
    for i in range(1, n):
        far, nearest = table[row_of[order[i - 1]]], i
        for j in range(i + 1, n):
            if far[order[j]] < far[order[nearest]]:
                nearest = j
        order[i], order[nearest] = order[nearest], order[i]
    legs = np.empty(n, np.int64)  # leg i ends at order[i]
    for i in range(n):
        legs[i] = table[row_of[order[i - 1]], order[i]]
    best, record, random = order.copy(), (np.int64(2**62), np.int64(0)), 1
    for _ in range(min(8 * n, _MOST_MOVES)):
        random = random * 48271 % 2147483647
        worst, shortest, total = random % n, legs[0], 0
        for i in range(n):
            worst = i if legs[i] > legs[worst] else worst
            shortest, total = min(shortest, legs[i]), total + legs[i]
        if (legs[worst], total) < record:
            best, record = order.copy(), (legs[worst], np.int64(total))
        if n < 4 or legs[worst] == shortest:
            break
        before, after = table[row_of[order[worst - 1]]], table[row_of[order[worst]]]
        chosen, least = worst, np.inf
        for i in range(n):
            change = np.int64(before[order[i - 1]]) + after[order[i]] - legs[i]
            if change - 2.5 * shortest < least and abs(i - worst) > 1 and abs(i - worst) < n - 1:
                random = random * 48271 % 2147483647
                score = change - random / 2147483647 * 2.5 * shortest
                if score < least:
                    chosen, least = i, score
        low, high = min(worst, chosen), max(worst, chosen)
        for i in range((high - low) // 2):
            order[low + i], order[high - 1 - i] = order[high - 1 - i], order[low + i]
        for i in range(low, high + 1):
            legs[i] = table[row_of[order[i - 1]], order[i]]
    return best
