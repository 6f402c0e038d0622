"""The oracle and its tolerances, against arithmetic by hand and against PyTorch."""

import numpy as np
import pytest
import torch
from check.graphs import case_of

from wingrad.check.adapters.pytorch import PyTorch
from wingrad.check.differences import is_singular
from wingrad.check.domain import UndefinedError
from wingrad.check.generate import RULES, Generator
from wingrad.check.options import Level
from wingrad.check.oracle import Oracle
from wingrad.check.pitfalls import pitfalls
from wingrad.check.relations import mismatches


def tolerance(nodes, **feeds):
    case = case_of(nodes, **feeds)
    return Oracle.of(case).tolerance(case.outputs)[0]


def test_the_graph_runs_in_float64():
    case = case_of("s = Add(x, one) t = Cast<to=1>(s) y = Sub(t, one)", x=[2.0**-30], one=[1])
    oracle = Oracle.of(case)
    assert oracle.values["y"] == 2.0**-30
    assert oracle.dtypes["y"] == np.float32


@pytest.mark.parametrize(
    ("node", "function"),
    [
        ("LayerNormalization(x, g)", lambda x: torch.layer_norm(x, [4], eps=1e-5)),
        ("RMSNormalization(x, g)", lambda x: torch.rms_norm(x, [4], eps=1e-5)),
        ("GroupNormalization<num_groups=1>(x, g, b)", lambda x: torch.group_norm(x, 1)),
    ],
)
def test_normalisations_run_in_float64_too(node, function):
    x = [[99.0, 101, 100, 100.5]]
    case = case_of(f"y = {node}", opset=23, x=x, g=[1] * 4, b=[0] * 4)
    expected = function(torch.tensor(x, dtype=torch.float64))
    np.testing.assert_allclose(Oracle.of(case).values["y"], expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("nodes", "x", "expected"),
    [
        ("r = Relu(x) y = Sqrt(r)", [-1, 4], True),
        ("r = Relu(x) y = Sqrt(r)", [1, 4], False),
        ("y = ReduceProd(x)", [1e18, 1e18], True),
    ],
)
def test_an_infinity_in_the_chain_rule_is_noticed(nodes, x, expected):
    assert is_singular(Oracle.of(case_of(nodes, x=x))) == expected


def test_what_only_moves_numbers_must_be_exact():
    assert not tolerance("t = Transpose(x) y = Relu(t)", x=[[1.5, -2]]).any()


def test_the_tolerance_follows_the_conditioning():
    nodes = "e = Exp(x) d = Sub(e, c) y = Reciprocal(d)"
    benign, cancelling = tolerance(nodes, x=[1, 1], c=[1, 2.718]) * (np.e - np.array([1, 2.718]))
    assert 1e-7 < benign < 2e-5
    assert 1e-3 < cancelling < 0.2


def test_a_result_on_a_threshold_may_go_either_way():
    allowed = tolerance("t = Mul(x, c) y = Floor(t)", x=[10, 15], c=[0.1])
    assert allowed.tolist() == [3, 0]


def test_two_numbers_may_round_to_the_same():
    assert tolerance("t = Tan(x) y = Equal(t, x)", x=[2e-4, 0.5]).tolist() == [np.inf, 0]


def test_a_quotient_near_a_tie_may_round_either_way_unless_it_is_exact():
    nodes = "y = QuantizeLinear(x, scale)"
    assert tolerance(nodes, opset=13, x=[0.25, 0.27], scale=0.1).tolist() == [np.inf, 0]
    assert not tolerance(nodes, opset=13, x=[1.25], scale=0.5).any()


def test_what_cancels_in_a_subgraph_gets_room():
    branch = "g () => (float[1] z) { s = Add(x, big) z = Sub(s, big) }"
    nodes = f"y = If<then_branch={branch}, else_branch={branch}>(c)"
    assert 2.5e-5 < tolerance(nodes, c=np.array(True), x=[0.9], big=[1000]) < 1e-3


def test_an_order_of_the_runtimes_choice_is_not_judged():
    assert np.isinf(tolerance("v, i = TopK<sorted=0>(x, k)", x=[1, 2], k=np.array([2]))).all()


def test_a_product_in_float32_passes_and_one_in_float16_fails():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    allowed, exact = tolerance("y = MatMul(a, b)", a=a, b=b), a.astype(np.float64) @ b
    assert not mismatches(a @ b, exact, allowed).any()
    assert mismatches(a @ b.astype(np.float16), exact, allowed).mean() > 0.9


def test_underflow_is_no_fault():
    assert tolerance("h = Cast<to=10>(x) y = Cast<to=1>(h)", x=4e-9) > 4e-9
    assert tolerance("y = Exp(x)", x=-740) > np.exp(-740)


def test_the_mean_of_one_number_may_be_multiplied_out():
    gain = np.float32(1e-5) ** -0.5
    result = np.float32(1) * gain + (np.float32(-0.1) - gain)
    allowed = tolerance("y = InstanceNormalization(x, s, b)", x=[[[1]]], s=[1], b=[-0.1])
    assert 1e-6 < abs(result + 0.1) < allowed < 2e-3


@pytest.mark.parametrize(
    ("nodes", "feeds"),
    [
        ("y = Div(x, z)", {"x": np.int32([1]), "z": np.int32([0])}),
        ("y = Mul(x, x)", {"x": np.int32([1 << 20])}),
        ("y = Cast<to=6>(x)", {"x": [1e20]}),
        ("y = ArgMax(x)", {"x": [1, np.nan]}),
        ("y = Add(x, z)", {"x": [1, 2], "z": [1, 2, 3]}),
        ("y = Gemm<beta=0.0>(x, x, c)", {"x": [[1]], "c": [[1], [2]]}),
        ("y = Clip(x)", {"x": [np.inf]}),
        ("y = LpNormalization(x)", {"x": 1}),
    ],
)
def test_what_the_standard_leaves_open_is_refused(nodes, feeds):
    with pytest.raises(UndefinedError):
        Oracle.of(case_of(nodes, **feeds))


@pytest.mark.parametrize("name", pitfalls())
def test_the_reference_gives_a_pitfalls_known_answer(name):
    case = pitfalls()[name]
    computed = Oracle.of(case.changed(), is_strict=False).values["y"]
    np.testing.assert_allclose(computed, case.answers["y"], 1e-12, strict=True)


@pytest.mark.parametrize(
    ("operator", "beyond_pytorch"),
    [("AveragePool", 2), ("ConvTranspose", 0), ("Erf", 0), ("LpPool", 3), ("MaxPool", 4)],
)
def test_a_corrected_operator_agrees_with_pytorch(operator, beyond_pytorch):
    generator, threads, compared = Generator(0, [operator]), torch.get_num_threads(), 0
    for number in range(60):
        _, case, oracle, _ = generator(Level.UNIT, number)
        inputs = [oracle.values[name] for name in case.nodes[0].input]
        try:
            results = PyTorch.run_node(case.nodes[0], inputs, case.opsets[""])
        except NotImplementedError:
            continue
        finally:
            torch.set_num_threads(threads)
        np.testing.assert_allclose(oracle.values[case.outputs[0]], results[0], 1e-9, 1e-9)
        compared += 1
    assert compared == 60 - beyond_pytorch


def test_a_case_depends_only_on_its_seed_and_number():
    def drawn(seed, numbers):
        generator = Generator(seed)
        return {n: generator(Level.INTEGRATION, n).case.fingerprint() for n in numbers}

    assert drawn(3, range(6)) == drawn(3, reversed(range(6)))
    assert not set(drawn(3, range(6)).values()) & set(drawn(4, range(6)).values())


def test_every_operator_has_its_turn_before_any_has_a_second():
    generator = Generator(0)
    assert {generator(Level.UNIT, n).subject for n in range(len(RULES))} == RULES.keys()


def test_after_a_flipped_level_any_other_may_flip():
    rng, layer = np.random.default_rng(0), "q{0} = QuantizeLinear(x{0}, s) "
    layer += "d{0} = DequantizeLinear(q{0}, s) x{1} = MatMul(d{0}, w) "
    nodes = "".join(layer.format(at, at + 1) for at in range(6)) + "y = QuantizeLinear(x6, s)"
    x, weight = rng.uniform(0, 1.2, (16, 32)), np.eye(32) * 0.9 + rng.normal(0, 0.05, (32, 32))
    x[0] = (np.arange(32) + 0.5) * 0.01  # on the thresholds
    allowed = tolerance(nodes, x0=x.tolist(), w=weight.tolist(), s=0.01)
    assert 3 <= allowed.min() == allowed.max() < 20
    levels = np.full(allowed.shape, 50, np.uint8)
    assert not mismatches(levels + 1, levels, allowed).any()
    assert mismatches(levels - 20, levels, allowed).all()
