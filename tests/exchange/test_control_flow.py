"""If, Loop and Scan: what is exported and what is imported, against ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest
from exchange.exported import runner
from graph.random_control import WIDTH, RandomProgram, assert_same, expected, feeds, with_gradients
from graph.scenarios import count_traces

import wingrad as wg

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 25))]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]>\n{text}')


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def check(text, *calls):
    """Eagerly and traced. Returns the kinds of the first call's nodes, and the number of traces."""
    model = parsed(text)
    module, theirs = wg.onnx.load(model), runner(model.SerializeToString(), check=False)
    fast = wg.function(module)
    with count_traces() as traces, wg.no_grad():
        for inputs in calls:
            inputs = list(map(np.asarray, inputs))
            for way in (module, fast):
                assert_same(listed(way(*inputs)), theirs(*inputs), inputs)
    program = fast.graph(*map(np.asarray, calls[0]))
    return [node.kind for node in program.nodes], len(traces)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_survive_export_and_import(seed, tmp_path):
    program, path = RandomProgram(seed, detaches=False), tmp_path / "model.onnx"
    weights = [wg.tensor(each, requires_grad=True) for each in program.weights]
    example = tuple(map(wg.tensor, feeds(seed)[0]))
    wg.onnx.export(lambda x, n: program(wg, x, n, weights), example, path, dynamic_axes={"x": [0]})
    assert {"If", "Loop"} <= set(operators(path))
    theirs, module = runner(path), wg.onnx.load(path)
    fast = wg.function(module)
    for x, trips in feeds(seed):
        wanted = expected(program, x, trips)
        assert_same(theirs(x, trips), wanted[:2], "ONNX Runtime")
        for way in (module, fast):
            results = with_gradients(wg, way, wg.tensor(x, requires_grad=True), trips, [])
            assert_same(results, wanted[:3], way)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gradients_of_random_programs_are_exported(seed, tmp_path):
    program, path = RandomProgram(seed, grows=False), tmp_path / "model.onnx"
    weights = [wg.tensor(each, requires_grad=True) for each in program.weights]
    with wg.Graph() as graph:
        ports = wg.placeholder(("batch", WIDTH)), wg.placeholder((), wg.int64)
        fetches = with_gradients(wg, lambda x, n: program(wg, x, n, weights), *ports, weights)
    wg.onnx.export(graph, fetches, path)
    theirs = runner(path)
    for arrays in feeds(seed):
        assert_same(theirs(*arrays), expected(program, *arrays), seed)


def test_an_input_that_only_a_branch_reads_is_an_input(tmp_path):
    path, flag = tmp_path / "model.onnx", wg.tensor(False)
    wg.onnx.export(lambda x: wg.cond(flag, wg.exp, wg.neg, x), wg.ones(2), path)
    assert runner(path)(np.float32([1, 2]))[0].tolist() == [-1, -2]


def test_a_branch_that_has_no_onnx_form_is_refused(tmp_path):
    def function(x):
        return wg.cond(x.sum() > 0, lambda: x + wg.rand(2), lambda: x)

    with pytest.raises(wg.GraphError, match="no ONNX form"):
        wg.onnx.export(function, wg.ones(2), tmp_path / "model.onnx")


def branch(then, otherwise, condition="c = Identity (p)"):
    return f"""g (bool p, float[N, M] x) => (float[] y) {{
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        {condition}
        y = If (c) <
            then_branch = a () => (float[] t) {{ {then} }},
            else_branch = b () => (float[] e) {{ {otherwise} }}
        >
    }}"""


EITHER = [(p, normal(1, 3)) for p in (True, False, True)]


@pytest.mark.parametrize("otherwise", ["e = Neg (x)", "e = Concat <axis = 1> (x, x)"])
def test_one_program_holds_both_branches(otherwise):
    kinds, traces = check(branch("t = Exp (x)", otherwise), *EITHER)
    assert "cond" in kinds and traces == 1


def test_a_branch_reads_settings_from_outside():
    then = "s = Shape (x)  u = Unsqueeze (x, zero)  t = Reshape (u, s)"
    kinds, traces = check(branch(then, "e = ReduceMax (x, one)"), *EITHER)
    assert "cond" in kinds and traces == 1


def test_a_condition_on_sizes_is_decided_in_the_trace():
    condition = "rows = Shape <end = 1> (x)  c = Equal (rows, one)"
    text = branch("t = Squeeze (x, zero)", "e = Identity (x)", condition)
    kinds, _ = check(text, *((True, normal(rows, 3)) for rows in (1, 2, 4, 1)))
    assert "cond" not in kinds


def test_branches_of_different_ranks_get_a_program_each():
    _, traces = check(branch("t = Squeeze (x, zero)", "e = Neg (x)"), *EITHER, *EITHER)
    assert 2 <= traces <= 3


def test_a_branch_that_does_not_suit_the_shapes_fails_only_if_it_is_taken():
    text = branch("t = Exp (x)", "e = MatMul (x, x)")
    check(text, (True, normal(2, 3)), (False, normal(3, 3)), (True, normal(2, 3)))
    with pytest.raises(wg.ShapeError, match="matmul"):
        wg.function(wg.onnx.load(parsed(text)))(np.array(False), normal(2, 3))


def loop(body, inputs="trips, go, x"):
    return f"""g (int64 trips, bool go, float[N] x) => (float[] last, float[] rows) {{
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        limit = Constant <value_float = 20.0> ()
        last, rows = Loop ({inputs}) <body = turn (int64 i, bool on, float[] a)
            => (bool more, float[] b, float[2] row) {{ {body} }}>
    }}"""


COUNTED = "more = Identity (on)  b = Add (a, x)  row = Neg (b)"
UNTIL = (
    "b = Add (a, x)  row = Neg (b)  top = ReduceMax <keepdims = 0> (b)  more = Less (top, limit)"
)
GROWING = "more = Identity (on)  row = Sin (x)  b = Concat <axis = 0> (a, row)"
SLICING = """more = Identity (on)  start = Unsqueeze (i, zero)  stop = Add (start, one)
    both = Concat <axis = 0> (x, x, x)  item = Slice (both, start, stop)
    b = Add (a, item)  row = Neg (x)"""


LOOPS = {
    "counted": loop(COUNTED),
    "counted without a condition": loop(COUNTED, 'trips, "", x'),
    "until": loop(UNTIL),
    "until without a count": loop(UNTIL, '"", go, x'),
    "growing": loop(GROWING),
    "slicing by the turn": loop(SLICING),
}


@pytest.mark.parametrize("kind", LOOPS)
def test_one_program_serves_any_number_of_trips(kind):
    calls = [(3, True), (0, True), (6, True), (-1, True), (4, False)]
    kinds, traces = check(LOOPS[kind], *((*c, np.float32([1, 5])) for c in calls))
    assert kinds.count("loop") == 1 and traces == 1


def test_a_loop_that_builds_a_sequence_is_unrolled():
    text = """g (int64 trips, float[2] x) => (float[] y) {
        empty = SequenceEmpty ()
        all = Loop (trips, "", empty) <body = turn (int64 i, bool on, seq(float[2]) some)
            => (bool more, seq(float[2]) others) {
            more = Identity (on)
            scale = Cast <to = 1> (i)
            item = Mul (x, scale)
            others = SequenceInsert (some, item)
        }>
        y = ConcatFromSequence <axis = 0> (all)
    }"""
    kinds, _ = check(text, *((trips, normal(2)) for trips in (2, 4, 2)))
    assert "loop" not in kinds


def counting(trips, condition="go"):
    return wg.onnx.load(
        parsed(f"""g (float x) => (float y) {{
            trips = Constant <value = int64 {{{trips}}}> ()
            go = Constant <value = bool {{1}}> ()
            y = Loop (trips, {condition}, x) <body = turn (int64 i, bool on, float a)
                => (bool more, float b) {{ more = Identity (on)  b = Add (a, x) }}>
        }}""")
    )


def test_a_long_loop_is_not_unrolled():
    fast, one = wg.function(counting(100_000)), wg.tensor(1.0)
    assert len(fast.graph(one).nodes) < 10
    assert fast(one).item() == 100_001


@pytest.mark.parametrize("condition", ["go", '""'])
@pytest.mark.parametrize("trace", [wg.function, lambda module: module])
def test_a_count_past_the_limit_is_refused_at_once(trace, condition):
    with pytest.raises(wg.GraphError, match=r"1,000,000 trips.*would make 1,000,000,000,000"):
        trace(counting(10**12, condition))(wg.tensor(1.0))


SCAN = """g (float[2] start, float[N, 2] x, float[2, M] w) => (float[2] last, float[2, N] each) {
    last, each = Scan (start, x, w) <num_scan_inputs = 2, scan_input_axes = [0, 1],
        scan_input_directions = [0, 1], scan_output_axes = [1], body = turn
        (float[2] a, float[2] item, float[2] scale) => (float[2] b, float[2] c) {
        product = Mul (a, scale)
        b = Sub (item, product)
        c = Tanh (b)
    }>
}"""


def test_a_scan_is_a_loop_with_gradients():
    calls = [(normal(2), normal(n, 2), normal(2, n)) for n in (3, 1, 6)]
    assert check(SCAN, *calls)[0].count("loop") == 1
    module, found = wg.onnx.load(parsed(SCAN)), []
    for way in (module, wg.function(module)):
        inputs = [wg.tensor(each, requires_grad=True) for each in calls[-1]]
        last, each = way(*inputs)
        found.append([x.numpy() for x in wg.autograd.grad(last.sum() + each[0].sum(), inputs)])
    assert_same(*found, "gradients")


def test_the_inputs_of_a_scan_must_have_one_length():
    with pytest.raises(wg.ShapeError, match="one length"):
        wg.function(wg.onnx.load(parsed(SCAN)))(normal(2), normal(3, 2), normal(2, 4))
