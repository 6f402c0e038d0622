"""Branches and loops whose tensors are on a GPU, or partly on the CPU."""

import numpy as np
import onnx.parser
import pytest

import wingrad as wg

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_replayed_run_still_chooses_and_counts(device):
    def function(n, x):
        def body(i, y):
            y = wg.cond(i % 2 == 0, lambda: (y * x + 1).sin() * 2, lambda: (y - x).tanh() * 3 + 1)
            return i + 1, y

        start = (wg.zeros((), dtype=wg.int64, device=device), (x.exp() + 1).log() * 2)
        return (wg.while_loop(lambda i, _: i < n, body, start)[1].cos() + 1).sqrt() * x

    fast, x = wg.function(function), wg.randn(8, device="cuda")
    for trips in (2, 2, 2, 5, 0, 3):
        n = wg.tensor(trips, device=device)
        assert wg.allclose(fast(n, x), function(n, x), atol=1e-5)


def test_a_state_from_the_cpu_follows_the_others():
    def function(x):
        return wg.while_loop(lambda total: total < 10, lambda total: total + x.sum(), 0.0)

    total = wg.function(function)(wg.ones(3, device="cuda"))
    assert total.is_cuda and total.item() == 12


def test_an_imported_loop_stacks_its_rows_on_the_gpu():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
    g (int64 trips, float[2] x) => (float[2] last, float[N, 2] rows) {
        start = Constant <value = float[2] {1, 1}> ()
        last, rows = Loop (trips, "", start) <body = turn (int64 i, bool on, float[2] a)
            => (bool more, float[2] b, float[2] row) {
            more = Identity (on)
            b = Mul (a, x)
            row = Neg (b)
        }>
    }""")
    fast, x = wg.function(wg.onnx.load(model)), wg.tensor([2.0, 3.0], device="cuda")
    for trips in (3, 0):
        inputs = wg.tensor(trips, device="cuda"), x
        last, rows = fast(*inputs)
        powers = np.float32([2, 3]) ** np.arange(1, trips + 1)[:, None]
        assert last.is_cuda and last.tolist() == [2**trips, 3**trips]
        np.testing.assert_array_equal(rows.cpu().numpy(), -powers)
    assert "loop" in [node.kind for node in fast.graph(*inputs).nodes]
