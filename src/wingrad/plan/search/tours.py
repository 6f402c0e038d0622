"""The inner loops for tours: an ant's walk, and local search by 2-opt and 3-opt moves."""

from __future__ import annotations

from wingrad.plan.search.compiled import Array, below, compiled, uniform
from wingrad.plan.search.trails import Trails


@compiled
def walk(
    distances: Array,
    trails: Trails,
    slack: float,
    state: Array,
    tour: Array,
    weights: Array,
    is_left: Array,
) -> None:
    """Each next city by pheromone over the square of the distance, which `slack` keeps above 0."""
    count = len(tour)
    is_left[:] = True
    city = below(state, count)
    for step in range(count):
        tour[step], is_left[city], total = city, False, 0.0
        for place, other in enumerate(trails.choices[city]):
            if is_left[other]:
                total += trails.levels[city, place] / (distances[city, other] + slack) ** 2
            weights[place] = total
        following = -1
        if total > 0:
            drawn, place = uniform(state) * total, 0
            while weights[place] <= drawn and weights[place] < total:
                place += 1
            following = trails.choices[city, place]
        else:
            for other in range(count):
                if is_left[other] and (
                    following < 0 or distances[city, other] < distances[city, following]
                ):
                    following = other
        city = following


@compiled
def _beside(tour: Array, places: Array, city: int, direction: int) -> int:
    place = places[city] + direction
    return int(tour[0 if place == len(tour) else place])


@compiled
def _exchange(tour: Array, places: Array, a: int, b: int, c: int, d: int) -> None:
    """The edges ab and cd, which point the same way, become ac and bd."""
    count = len(tour)
    low, high = (
        (places[b], places[c]) if _beside(tour, places, a, 1) == b else (places[a], places[d])
    )
    length = (high - low) % count + 1
    if 2 * length > count:  # turning the rest round gives the same tour
        low, high, length = (high + 1) % count, (low - 1) % count, count - length
    for _ in range(length // 2):
        tour[low], tour[high] = tour[high], tour[low]
        places[tour[low]], places[tour[high]] = low, high
        low, high = 0 if low + 1 == count else low + 1, (high or count) - 1


@compiled
def _move_at(
    distances: Array,
    nearest: Array,
    tour: Array,
    places: Array,
    a: int,
    least: float,
    touched: Array,
) -> bool:
    """Make the first move that joins `a` to a near city and gains more than `least`."""
    for direction in (1, -1):
        b = _beside(tour, places, a, direction)
        for c in nearest[a]:
            gain = distances[a, b] - distances[a, c]
            if gain <= least:
                break
            d = _beside(tour, places, c, direction)
            if gain + distances[c, d] - distances[b, d] > least:
                _exchange(tour, places, a, b, c, d)
                touched[0], touched[1], touched[2], touched[3] = a, b, c, d
                return True
            if _three_opt(
                distances, nearest, tour, places, a, b, c, direction, gain, least, touched
            ):
                return True
    return False


@compiled
def _three_opt(
    distances: Array, nearest: Array, tour: Array, places: Array,
    a: int, b: int, c: int, direction: int, gain: float, least: float, touched: Array,
) -> bool:  # fmt: skip
    """ab is broken and ac joined. Break cd, join de, break ef and close the tour with fb."""
    count = len(tour)
    of_c = (places[c] - places[b]) * direction % count  # counted along the tour from b
    for turn in (1, -1):
        d = _beside(tour, places, c, turn * direction)
        if d == a or c == b:
            continue
        for e in nearest[d]:
            further = gain + distances[c, d] - distances[d, e]
            if further <= least:
                break
            is_beyond_c = (places[e] - places[b]) * direction % count > of_c
            if e == c or (turn < 0 and not is_beyond_c):
                continue
            for side in (1, -1):
                # With d after c, only one neighbour of e leaves a single tour.
                if turn > 0 and (side < 0) != is_beyond_c:
                    continue
                f = _beside(tour, places, e, side * direction)
                is_new = f != d and f != b and not (turn < 0 and f == c)
                if is_new and further + distances[e, f] - distances[f, b] > least:
                    _rejoin(tour, places, a, b, c, d, e, f, turn, side)
                    touched[0], touched[1], touched[2] = a, b, c
                    touched[3], touched[4], touched[5] = d, e, f
                    return True
    return False


@compiled
def _rejoin(
    tour: Array, places: Array, a: int, b: int, c: int, d: int, e: int, f: int, turn: int, side: int
) -> None:
    """The edges ab, cd and ef become ac, de and fb, in two or three reversals."""
    if turn > 0:
        _exchange(tour, places, a, b, c, d)  # ac, bd
        _exchange(tour, places, b, d, f, e)
    elif side < 0:  # a b .. d c .. f e
        _exchange(tour, places, d, c, f, e)  # df, ce
        _exchange(tour, places, a, b, c, e)  # ac, be
        _exchange(tour, places, f, d, b, e)
    else:  # a b .. d c .. e f
        _exchange(tour, places, d, c, e, f)  # de, cf
        _exchange(tour, places, a, b, c, f)


@compiled
def descend(
    distances: Array,
    nearest: Array,
    least: float,
    tour: Array,
    places: Array,
    is_due: Array,
    touched: Array,
) -> None:
    """To a local optimum. A city is looked at only while `is_due`, which a move near it sets."""
    for place, city in enumerate(tour):
        places[city] = place
    has_moved = True
    while has_moved:
        has_moved = False
        for city in range(len(tour)):
            while is_due[city]:
                is_due[city], touched[:] = False, city
                if _move_at(distances, nearest, tour, places, city, least, touched):
                    has_moved = True
                    for other in touched:
                        is_due[other] = True
