"""Column generation for candidate routes: the cheapest routes under the prices that the search has found."""

import heapq

import numpy as np

from solvers.negotiation.candidates import RoutingGraph
from solvers.negotiation.rng import next_random
from topologies.support.compiled import Floats, Ints, compiled


def priced_routes(
    turned: RoutingGraph, price: Floats, receivers: Ints, rounds: int, senders: int, passing: bool, seed: int
) -> tuple[Ints, Ints, Ints]:
    """The cheapest routes into each of the `receivers`, from the `senders` nearest ranks of its group.

    The search is repeated `rounds` times, and a round makes the links that it uses more expensive for the
    next. `turned` has every link reversed, and `price` is above 0 for each of its links. Only with `passing`
    may a route pass through the group's ranks. Returns each route's index in `receivers`, where each route's
    nodes start, and the nodes.
    """
    return _search(
        turned, price.astype(np.float64), receivers.astype(np.int64), rounds, senders, passing, seed
    )


@compiled
def _search(
    turned: RoutingGraph, price: Floats, receivers: Ints, rounds: int, senders: int, passing: bool, state: int
) -> tuple[Ints, Ints, Ints]:
    """Dijkstra's algorithm from each receiver, with random perturbation to break ties."""
    out_start, src, dst, _, forwards, group = turned
    distance, via = np.empty(len(group)), np.empty(len(group), np.int64)
    used = np.empty(len(src))
    owner, start, nodes = [0][:0], [0], [0][:0]
    for number in range(len(receivers)):
        v = receivers[number]
        used[:] = 1.0
        for _ in range(rounds):
            distance[:] = np.inf
            distance[v], heap, reached = 0.0, [(0.0, v)], 0
            while heap and reached < senders:
                here, u = heapq.heappop(heap)
                if here > distance[u]:
                    continue
                member = u != v and group[u] == group[v]
                if member:
                    reached, node = reached + 1, u
                    while node != v:
                        nodes.append(node)
                        used[via[node]] += 0.5 / senders
                        node = np.int64(src[via[node]])
                    nodes.append(v)
                    start.append(len(nodes))
                    owner.append(number)
                if u != v and (not forwards[u] or (member and not passing)):
                    continue
                for link in range(out_start[u], out_start[u + 1]):
                    state, chance = next_random(state)
                    there = here + price[link] * (used[link] + 0.5 * chance)
                    if there < distance[dst[link]]:
                        distance[dst[link]], via[dst[link]] = there, link
                        heapq.heappush(heap, (there, np.int64(dst[link])))
    return np.array(owner), np.array(start), np.array(nodes)
