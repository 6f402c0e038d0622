"""The checks that every sample in `samples/` goes through."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest
import torch
from devices import with_same_strides
from ops.recorders import Graph, KernelChecker, assert_close
from ops.samples import all_samples

import wingrad as wg
from wingrad.core.dim import named_dim
from wingrad.core.mode import recording
from wingrad.core.op import OPS

SAMPLES = all_samples()
# These need a second device or process, and are tested in tests/cuda and tests/distribute.
NEED_ANOTHER = {"transfer", "all_reduce", "start_all_reduce", "finish_all_reduce"}
NEED_ANOTHER |= {"barrier"}  # only a traced checkpoint has it, and is tested in tests/pytorch
NEED_ANOTHER |= {"cond", "loop"}  # they exist only in graphs, and are tested in tests/graph
# Of several bad values, a GPU names the one whose thread came first.
ON_A_GPU = {"indexing.select_negative": "index -[23] .* size 4"}
VALID = [sample for sample in SAMPLES if not sample.error]


def for_each(samples):
    return pytest.mark.parametrize("sample", list(samples), ids=repr)


def arrays_of(sample, dtype):
    return [
        x.astype(dtype if i in sample.variables else x.dtype) for i, x in enumerate(sample.inputs)
    ]


def flatten(result):
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def to_numpy(value):
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def forward(sample, tensors, m=wg):
    wg.manual_seed(0)
    return flatten((sample.call if m is wg else sample.oracle)(m, *(t.clone() for t in tensors)))


def weights_like(m, tensor, salt):
    """Uneven weights, made by ops so that they suit a symbolic shape too."""
    positions = m.arange(tensor.numel(), dtype=m.float64).reshape(tensor.shape)
    return (positions * 1.7 + salt).sin().to(tensor.dtype)


def pull_back(m, outputs, variables, salt, create_graph=False):
    """The gradients of a weighted sum of `outputs`."""
    live = [output for output in outputs if getattr(output, "requires_grad", False)]
    weights = [weights_like(m, output, salt + i) for i, output in enumerate(live)]
    found = [None] * len(variables)
    if live:
        found = m.autograd.grad(live, variables, weights, True, create_graph, allow_unused=True)
    return [m.zeros_like(x) if g is None else g for x, g in zip(variables, found, strict=True)]


def evaluate(sample, tensors, order, m=wg):
    """The outputs, followed by the gradients of each order up to `order`."""
    order = min(order, sample.order)
    variables = [tensors[i].requires_grad_() for i in sample.variables if order]
    results = latest = forward(sample, tensors, m)
    for level in range(1, order + 1):
        latest = pull_back(m, latest, variables, level, create_graph=level < order)
        results = results + latest
    return results


def assert_all_close(actual, expected, tolerance):
    assert len(actual) == len(expected)
    for position, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert_close(to_numpy(a), to_numpy(b), tolerance, f"result {position}")


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")  # PyTorch's, for an empty batch
@for_each(sample for sample in VALID if sample.oracle)
def test_values_and_gradients_match_pytorch(sample, device):
    for dtype in (np.float64, np.float32) if sample.variables else (None,):
        arrays = arrays_of(sample, dtype)
        ours, theirs = (evaluate(sample, list(map(m.tensor, arrays)), 1, m) for m in (wg, torch))
        assert_all_close(ours, theirs, sample.tolerance)


@for_each(sample for sample in VALID if sample.order and sample.smooth)
def test_gradients_match_finite_differences(sample):
    rng, step = np.random.default_rng(0), 1e-6

    def layers(arrays, count):
        """The outputs, then their weighted gradients, then the weighted gradients of those."""
        tensors = list(map(wg.tensor, arrays))
        variables = [tensors[i].requires_grad_() for i in sample.variables]
        # Squaring makes the incoming gradient depend on the inputs, as it does in a network.
        outputs = [y for y in forward(sample, tensors) if wg.is_tensor(y) and y.is_floating_point()]
        found = [[y + y * y / 8 for y in outputs]]
        for level in range(count):
            found.append(pull_back(wg, found[-1], variables, level, create_graph=True))
        return found

    def totals(arrays):
        return np.array(
            [total(layer, i) for i, layer in enumerate(layers(arrays, sample.order - 1))]
        )

    def total(layer, level):
        live = [y for y in layer if y.requires_grad]
        constant = sum(y.sum().item() for y in layer if not y.requires_grad)
        return constant + sum(
            (y * weights_like(wg, y, level + i)).sum().item() for i, y in enumerate(live)
        )

    gradients = layers(sample.inputs, sample.order)[1:]
    for k, position in enumerate(sample.variables):
        direction = rng.standard_normal(sample.inputs[position].shape)
        ahead, behind = (
            totals([x + h * direction if i == position else x for i, x in enumerate(sample.inputs)])
            for h in (step, -step)
        )
        slopes = [(to_numpy(layer[k]) * direction).sum() for layer in gradients]
        rounding = 1e-14 * (1 + np.abs(ahead).max()) / step
        numeric = (ahead - behind) / (2 * step)
        np.testing.assert_allclose(slopes, numeric, 1e-6, 10 * rounding, equal_nan=False)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x


def every_other(x):
    return np.repeat(x, 2, -1)[..., ::2] if x.ndim else x


def reversed_columns_first(x):
    return np.flip(np.flip(x).copy(order="F")) if x.ndim else x


@for_each(sample for sample in VALID if sample.inputs)
def test_memory_layout_does_not_matter(sample, device):
    arrays = arrays_of(sample, np.float32)
    expected = evaluate(sample, list(map(wg.tensor, arrays)), 1)
    for layout in (channels_last, every_other, reversed_columns_first):
        actual = evaluate(sample, [with_same_strides(layout(x), device) for x in arrays], 1)
        assert_all_close(actual, expected, sample.tolerance)


@for_each(sample for sample in VALID if sample.inputs)
def test_only_views_follow_memory_that_another_library_changes(sample):
    arrays = arrays_of(sample, np.float32)
    tensors = [wg.from_numpy(array) for array in arrays]
    with suppress(wg.WriteError):  # which an in-place sample rightly gets
        for output in filter(wg.is_tensor, flatten(sample.call(wg, *tensors))):
            assert output._alias or not any(np.shares_memory(output._data, x) for x in arrays)


def check_kernels(sample, dtype, order):
    checker = KernelChecker(sample.tolerance)
    tensors = list(map(wg.tensor, arrays_of(sample, dtype)))
    with recording(checker):
        evaluate(sample, tensors, order)
    return checker


@cache
def ops_reached_by(sample):
    return check_kernels(sample, np.float64, 2).reached


@for_each(VALID)
def test_kernels_obey_shape_rules_and_agree_on_each_instruction_set(sample):
    ops_reached_by(sample)
    if check_kernels(sample, np.float32, 1).ran_native_kernel:
        from wingrad.backends.cpu import runtime

        for name in runtime.instruction_sets():
            with runtime.use_instruction_set(name):
                check_kernels(sample, np.float32, 1)


@for_each(sample for sample in VALID if sample.symbolic)
def test_a_symbolic_batch_gives_the_same_results(sample):
    arrays, graph = arrays_of(sample, np.float32), Graph()
    tensors = list(map(wg.tensor, arrays))
    specs = [tensor._spec for tensor in tensors]
    for i in sample.symbolic:
        specs[i] = specs[i].with_shape((named_dim("batch"), *specs[i].shape[1:]))
    placeholders = list(map(graph.placeholder, specs))
    feeds = {tensor._data: array for tensor, array in zip(placeholders, arrays, strict=True)}
    wg.manual_seed(0)
    with recording(graph):
        fetches = evaluate(sample, placeholders, 1)
    actual = graph.run(fetches, feeds, {"batch": len(arrays[sample.symbolic[0]])})
    assert_all_close(actual, evaluate(sample, tensors, 1), sample.tolerance)


@for_each(sample for sample in SAMPLES if sample.error)
def test_bad_input_is_refused(sample, device):
    assert issubclass(sample.error, wg.WingradError)
    match = sample.match if device == "cpu" else ON_A_GPU.get(repr(sample), sample.match)
    with pytest.raises(sample.error, match=match):
        forward(sample, list(map(wg.tensor, arrays_of(sample, np.float32))))
        if device == "cuda":
            wg.cuda.synchronize()


def test_every_op_has_a_sample():
    # Only graphs and imported models apply these, and their tests compare with ONNX Runtime.
    eager = set(OPS) - NEED_ANOTHER - {"nms", "read_sizes", "roi_align", "sizes"}
    missing = sorted(eager.difference(*map(ops_reached_by, VALID)))
    assert not missing, f"no sample reaches {', '.join(missing)}"


def reach_of_writes(sample, m):
    """For a write to each result: which inputs and other results it changes, or None if refused."""
    reaches = []
    while True:
        position = len(reaches)
        leaves = [m.tensor(x, requires_grad=x.dtype == np.float64) for x in sample.inputs]
        inputs = [leaf.clone() for leaf in leaves]
        results = flatten((sample.call if m is wg else sample.oracle)(m, *inputs))
        results = [result for result in results if hasattr(result, "detach")]
        if position == len(results):
            return reaches
        target = results.pop(position)
        before = [to_numpy(x).copy() for x in (*inputs, *results)]
        try:
            target.copy_(m.tensor(to_numpy(target) == 0))
        except RuntimeError:
            reaches.append(None)
            continue
        pairs = zip(before, map(to_numpy, (*inputs, *results)), strict=True)
        reaches.append([not np.array_equal(a, b, equal_nan=True) for a, b in pairs])


@for_each(sample for sample in VALID if sample.oracle is sample.call and "optim" not in sample.name)
def test_a_write_to_a_result_reaches_what_it_does_in_pytorch(sample):
    assert reach_of_writes(sample, wg) == reach_of_writes(sample, torch)
