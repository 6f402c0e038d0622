from collections import Counter

import pytest

import wingrad as wg
from wingrad.bench import (
    Options,
    Suite,
    accelerate,
    cases,
    inference,
    layers,
    measure,
    startup,
    text,
    training,
    unet3d,
)
from wingrad.bench.networks import Network
from wingrad.bench.options import Peer
from wingrad.models import resnet, unet

TINY_NETWORKS = {
    "resnext": Network(
        resnet,
        lambda source: source.ResNet(source.Bottleneck, [1] * 4, 5, groups=2, width_per_group=4),
        side=64,
        training_batch=4,
    ),
    "unet": Network(unet, lambda source: source.UNet(widths=(4, 8)), side=16, training_batch=2),
}
TINY_3D = Network(unet3d, lambda source: source.UNet3d((4, 8)), 8, 2, leading=(1, 4))


def quick(*peers, **choices):
    for peer in peers:
        if missing := peer.missing_packages():
            pytest.skip(f"{missing[0]} is not installed; `make peers` installs it")
    return Options(peers=peers, seconds=0, rounds=1, pause=0, **choices)


def assert_all_agree(case, options, tolerance):
    timings = measure(case, options).timings
    assert {timing.runtime for timing in timings} == {"wingrad", *options.peers}
    assert all(timing.error <= tolerance and timing.seconds > 0 for timing in timings), timings


def test_gradients_are_timed_on_the_training_batches():
    assert Counter(case.group for case in cases(quick(suites=(Suite.LAYERS,)))) == {
        "3x3 forward": 13,
        "3x3 data gradient": 4,
        "3x3 weight gradient": 4,
        "other forward": 10,
        "other data gradient": 5,
        "other weight gradient": 5,
    }


def test_the_filter_takes_cases_with_all_its_words():
    (case,) = cases(quick(filter="Depthwise weight"))
    assert case.title == "other weight gradient: depthwise 3x3 (16,56,144)"
    assert case.flops == 2 * 16 * 56 * 56 * 144 * 9


@pytest.mark.parametrize("pass_", layers.Pass)
@pytest.mark.parametrize(
    "layer",
    [layers.Layer(2, 9, 4, 6), layers.Layer(2, 9, 3, 4, 7, 2), layers.Layer(2, 9, 4, 4, groups=4)],
    ids=str,
)
def test_layers(layer, pass_):
    options = quick(Peer.PYTORCH)
    assert_all_agree(layers.case("tiny", layer, pass_, options), options, 2e-6)


@pytest.mark.parametrize("peer", Peer)
@pytest.mark.parametrize("name", TINY_NETWORKS)
def test_inference(name, peer):
    options = quick(peer)
    assert_all_agree(inference.case(name, TINY_NETWORKS[name], options), options, 1e-4)


@pytest.mark.parametrize("name", [*TINY_NETWORKS, "3-D"])
def test_training(name):
    options = quick(Peer.PYTORCH)
    case = training.case(name, TINY_NETWORKS.get(name, TINY_3D), options)
    assert_all_agree(case, options, case.tolerance)


def test_text():
    options = quick(Peer.PYTORCH)
    case = next(text.cases(options))
    assert_all_agree(case, options, case.tolerance)
    assert measure(next(text.cases(quick())), quick()).best("wingrad").seconds > 0


def test_accelerate():
    options = quick(Peer.PYTORCH)
    case = accelerate.case("unet", TINY_NETWORKS["unet"], options)
    with wg.conv_algorithm("winograd"):  # or layers this small would all stay with PyTorch
        assert_all_agree(case, options, case.tolerance)


def test_small_ops():
    options = quick(Peer.PYTORCH, filter="small op")
    for case in cases(options):
        assert_all_agree(case, options, 1e-6)


def test_wingrad_is_timed_alone_where_there_is_no_peer():
    options = quick(filter="import")
    for case in (*cases(options), training.case("unet", TINY_NETWORKS["unet"], options)):
        result = measure(case, options)
        assert result.best("wingrad").seconds > 0
        assert result.speedup is None


@pytest.mark.parametrize("is_new_size", [False, True])
def test_startup(is_new_size):
    options = quick(Peer.ONNXRUNTIME)
    case = startup.case("tiny", TINY_NETWORKS["resnext"], is_new_size, options)
    result = measure(case, options)
    assert [timing.runtime for timing in result.timings] == ["wingrad", "onnxruntime"]
    assert result.speedup > 0
