from itertools import permutations

import numpy as np
import pytest
from plan import tsplib

import wingrad as wg
from wingrad.plan.search.engine import Method, Search
from wingrad.plan.search.tsp import Tours


def length(distances, tour):
    return distances[tour, np.roll(tour, 1)].sum()


def scattered(count, seed):
    points = np.random.default_rng(seed).random((count, 2))
    return np.linalg.norm(points - points[:, None], axis=2)


@pytest.mark.parametrize("count", range(9))
def test_small_tours_are_the_shortest_of_all(count):
    for seed in range(4):
        distances = np.random.default_rng(seed).integers(
            0, 9, (count, count)
        )  # with ties, and no triangles
        distances = distances + distances.T
        tour = wg.plan.solve_tsp(distances, seed, iterations=8)
        assert sorted(tour) == list(range(count))
        if count > 1:
            shortest = min(length(distances, [0, *rest]) for rest in permutations(range(1, count)))
            assert length(distances, tour) == shortest


def test_cities_on_a_circle_are_visited_in_turn():
    angles = np.random.default_rng(0).random(300) * 2 * np.pi
    distances = np.abs(np.exp(1j * angles) - np.exp(1j * angles[:, None]))
    tour = wg.plan.solve_tsp(distances, iterations=10)
    assert length(distances, tour) == pytest.approx(length(distances, np.argsort(angles)))


@pytest.mark.parametrize("name", ["ulysses22", "gr24", "att48", "berlin52", "brazil58", "kroA100"])
def test_proven_optima_are_reached(data, name):
    distances = tsplib.distances(data / "tsplib" / f"{name}.tsp")
    tour = wg.plan.solve_tsp(distances, iterations=150)
    assert length(distances, tour) == tsplib.optima(data / "tsplib")[name]


def test_a_seed_repeats_a_search():
    distances = scattered(300, 0)
    first, again, other = (wg.plan.solve_tsp(distances, seed, iterations=4) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("method", [Method(is_colony=False), Method(is_genetic=False)])
def test_each_half_of_the_hybrid_learns_without_local_search(method):
    random = np.random.default_rng(0)
    search = Search(
        Tours(scattered(40, 1), random), random, method._replace(has_local_search=False)
    )
    assert search.run(iterations=1).score * 0.9 > search.run(iterations=140).score
    assert sorted(search.best.genes) == list(range(40))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones((4, 5))], "square"),
        ([[[0, 1], [2, 0]]], "same both ways"),
        ([[[0, np.nan], [np.nan, 0]]], "finite"),
        ([[[0, -1], [-1, 0]]], "not negative"),
        ([[[0, 1], [1]]], "matrix of numbers"),
        ([np.broadcast_to(1, (10_001, 10_001))], "up to 10,000"),
        ([np.ones((4, 4)), 0, 0], "time above 0"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(wg.ArgumentError, match=message):
        wg.plan.solve_tsp(*arguments)
