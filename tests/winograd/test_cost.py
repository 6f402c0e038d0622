"""The choices of the cost model that no retuning should change."""

import pytest

from wingrad.winograd.cost import Problem, choose_tile
from wingrad.winograd.tiles import TILES

STEM = Problem(1, 224, 224, 3, 64, (3, 3))
BODY = Problem(8, 56, 56, 64, 64, (3, 3))
ONE_PIXEL = Problem(1, 1, 1, 512, 512, (3, 3))
SEQUENCE = Problem(8, 1, 1024, 128, 128, (1, 3))


@pytest.fixture(params=[(lanes, fresh) for lanes in (4, 8, 16) for fresh in (False, True)], ids=str)
def choose(request):
    lanes, fresh = request.param
    return lambda problem, algorithm="auto": choose_tile(
        problem, lanes, algorithm=algorithm, transforms_weights=fresh
    )


@pytest.mark.parametrize("lanes", [8, 16])  # with four lanes, Winograd is as quick
def test_three_input_channels_do_not_pay_for_the_transforms(lanes):
    assert choose_tile(STEM, lanes, algorithm="auto", transforms_weights=False) is None


def test_a_single_output_does_not_pay_for_a_tile(choose):
    assert choose(ONE_PIXEL) is None


def test_large_layers_get_large_tiles(choose):
    assert str(choose(BODY)) == "F(4x4,3x3)"
    assert str(choose(SEQUENCE)) == "F(4,3)"
    assert str(choose(SEQUENCE._replace(kernel=(1, 4)))) == "F(5,4)"
    assert str(choose(SEQUENCE._replace(kernel=(1, 5)))) == "F(4,5)"


def test_an_output_that_fills_only_a_small_tile_gets_that(choose):
    assert str(choose(BODY._replace(batch=256, height=2, width=2))) == "F(2x2,3x3)"


@pytest.mark.parametrize("problem", [STEM, BODY, ONE_PIXEL, SEQUENCE])
def test_a_named_algorithm_is_honoured(choose, problem):
    assert choose(problem, "direct") is None
    assert choose(problem, "winograd").taps == problem.kernel


def test_a_single_tap_is_direct_even_on_request(choose):
    assert choose(BODY._replace(kernel=(1, 1)), "winograd") is None


@pytest.mark.parametrize("kernel", [(5, 5), (7, 7), (1, 7), (1, 31), (1, 128)])
def test_a_kernel_without_a_tile_of_its_own_is_taken_in_pieces(choose, kernel):
    assert all(tile.taps != kernel for tile in TILES)
    assert choose(BODY._replace(kernel=kernel)).pieces_of(kernel) > 1
