"""Times an ONNX file under the calls that a server gets, beside ONNX Runtime. It needs Linux.

    python tests/release/traffic.py lengths ENCODER.onnx
    python tests/release/traffic.py decoding DECODER.onnx
    python tests/release/traffic.py frames silero_vad.onnx
    python tests/release/traffic.py photos DETECTOR.onnx PHOTOS.npz
    python tests/release/traffic.py startup FILE.onnx...

An encoder takes BERT's inputs, and a decoder also its `past_key_values`. A detector takes one
`image`, and gives boxes, labels and scores. `startup` takes its inputs from FILE.npz.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
THREADS, ROUNDS = len(os.sched_getaffinity(0)), 5


def on_wingrad(path):
    import wingrad as wg

    module = wg.onnx.load(path)
    fast, names = wg.function(module), [port.name for port in module.inputs]

    def run(feeds):
        with wg.no_grad():
            result = fast(*[feeds[name] for name in names])
        return [y.numpy() for y in result] if isinstance(result, tuple) else [result.numpy()]

    return run


def on_onnxruntime(path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def assert_close(ours, theirs):
    assert ours[0].shape == theirs[0].shape
    assert np.linalg.norm(ours[0] - theirs[0]) <= 1e-4 * max(np.linalg.norm(theirs[0]), 1)


def report_other_boxes(ours, theirs):
    """Boxes of nearly equal scores may swap places. Those that only one side has are printed."""
    for name, own, other in (("Wingrad", ours, theirs), ("ONNX Runtime", theirs, ours)):
        for box, label, score in zip(*own, strict=True):
            is_near = (abs(other[0] - box).max(1) < 0.1) & (abs(other[2] - score) < 1e-3)
            if not (is_near & (other[1] == label)).any():
                print(f"of {len(own[0])} boxes, only {name} has {box}, {label}, {score:.6f}")


def race(path, calls, check=assert_close):
    """`calls(run)` yields each call's answer. Each round loads the file anew, and passes twice."""
    seconds = {(side, turn): [] for side in (on_onnxruntime, on_wingrad) for turn in (0, 1)}
    for _ in range(ROUNDS):
        expected = None
        for side in (on_onnxruntime, on_wingrad):
            run = side(path)
            time.sleep(0.2)  # the other's threads still spin
            for turn in (0, 1):
                next(answers := calls(run))
                start = time.perf_counter()
                answers = list(answers)
                seconds[side, turn].append((time.perf_counter() - start) / len(answers))
                expected = expected or answers
                for pair in zip(answers, expected, strict=True):
                    check(*pair)
    for turn, title in enumerate(["from the second call on", "in a second pass"]):
        ours, theirs = (1e3 * median(seconds[s, turn]) for s in (on_wingrad, on_onnxruntime))
        print(f"{title}: {ours:.3f} ms a call against {theirs:.3f}, {theirs / ours:.2f}x")


def lengths(path):
    random = np.random.default_rng(0)
    sentences = [random.integers(1000, 20000, (1, n)) for n in random.integers(5, 64, 150)]
    feeds = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        for ids in sentences
    ]
    race(path, lambda run: map(run, feeds))


def decoding(path):
    import onnx

    inputs = onnx.load(path, load_external_data=False).graph.input
    shapes = {
        each.name: [size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in inputs
        if each.name.startswith("past_key_values")
    }

    def calls(run):
        token, cache = 464, [np.zeros((1, s[1], 0, s[3]), "f") for s in shapes.values()]
        for at in range(64):
            feeds = {"input_ids": np.array([[token]]), "position_ids": np.array([[at]])}
            feeds["attention_mask"] = np.ones((1, at + 1), np.int64)
            logits, *cache = run(feeds | dict(zip(shapes, cache, strict=True)))
            token = int(logits[0, -1].argmax())
            yield [logits]

    race(path, calls)


def frames(path):
    t = np.arange(512 * 1000 + 64) / 16000
    voice = sum(np.sin(2 * np.pi * k * (140 * t + 3 * np.sin(5 * t))) / k for k in range(1, 20))
    noise = np.random.default_rng(0).standard_normal(t.size)
    sound = (0.2 * voice * np.maximum(np.sin(9 * t), 0) + 0.01 * noise).astype("f")
    chunks = [sound[None, 512 * at : 512 * at + 576].copy() for at in range(1000)]

    def calls(run):
        state, rate = np.zeros((2, 1, 128), "f"), np.array(16000)
        for chunk in chunks:
            speech, state = run({"input": chunk, "state": state, "sr": rate})
            yield [speech]

    race(path, calls)


def photos(path, images):
    feeds = [{"image": image} for image in np.load(images).values()]
    race(path, lambda run: map(run, feeds), report_other_boxes)


def first_answer(side, path):
    """The seconds until it, without the imports, and the resident MiB after it."""
    __import__("wingrad.onnx" if side is on_wingrad else "onnxruntime")
    feeds, start = dict(np.load(Path(path).with_suffix(".npz"))), time.perf_counter()
    run = side(path)
    run(feeds)
    seconds, pages = time.perf_counter() - start, Path("/proc/self/statm").read_text().split()[1]
    return seconds, int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20


def in_a_new_process(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(first_answer, arguments)


def startup(*paths):
    ratios = []
    for path in paths:
        sides = on_wingrad, on_onnxruntime
        runs = [[in_a_new_process(side, path) for side in sides] for _ in range(3)]
        ours, theirs = np.median(runs, 0)
        ratios.append(ours / theirs)
        print(
            f"{Path(path).stem:24}{ours[0]:6.3f} s against {theirs[0]:.3f}, "
            f"{ours[1]:5.0f} MiB against {theirs[1]:.0f}"
        )
    time_ratio, memory_ratio = map(geometric_mean, np.transpose(ratios))
    print(f"geometric mean: {time_ratio:.2f} times its time, {memory_ratio:.2f} times its memory")


if __name__ == "__main__":
    commands = {each.__name__: each for each in (lengths, decoding, frames, photos, startup)}
    if len(sys.argv) < 3 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
