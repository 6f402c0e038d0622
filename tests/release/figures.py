"""Makes the parts of docs/performance.md that `wingrad bench` does not print. It needs Linux.

    python tests/release/figures.py memory|growth|python|bfloat16
    python tests/release/figures.py zoo|chart RUN.json...
    python tests/release/figures.py beside FOLDER

The runs are outputs of `wingrad bench --json`, for the zoo's folder, `inference` and `training`.
`zoo` prints the tables of their medians, and `chart` draws those.
FOLDER holds another version, from `pip install --no-deps --target FOLDER`.
`memory` and `growth` give the rise in a new process's peak resident size after the imports,
and `beside` gives the whole peak.
"""

import json
import multiprocessing
import os
import re
import site
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import chain, product
from pathlib import Path
from statistics import geometric_mean
from subprocess import PIPE, Popen

import numpy as np

import wingrad as wg
from wingrad import nn
from wingrad.bench.networks import NETWORKS
from wingrad.bench.options import FILE_GROUP, Options, Peer

_PIPES = {"stdin": PIPE, "stdout": PIPE, "text": True}


def mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def in_a_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def training_peak(name, setting):
    import torch

    from wingrad.bench import twins

    torch.optim.SGD([torch.ones(1)])  # which imports much
    before, network = mebibytes("VmRSS"), NETWORKS[name]
    api = wg if setting in ("traced", "eager") else torch
    model = network.make(network.source if api is wg else twins.on_torch(network.source))
    images = api.randn(network.training_batch, 3, network.side, network.side)
    if api is torch:
        twins.tune(model, setting == "channels-last")
    if setting == "channels-last":
        images = images.contiguous(memory_format=torch.channels_last)
    optimizer = api.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)

    def step(images):
        optimizer.zero_grad()
        scores = model(images)
        labels = api.zeros((scores.shape[0], *scores.shape[2:]), dtype=api.int64)
        api.nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()

    run = wg.function(step) if setting == "traced" else step
    for _ in range(3):
        run(images)
    return mebibytes("VmHWM") - before


def memory():
    settings = "traced", "eager", "NCHW", "channels-last"
    print(
        "| MiB | Wingrad, traced | eager | PyTorch, NCHW | channels-last |\n|---" + "|--:" * 4 + "|"
    )
    for name in NETWORKS:
        peaks = (f"{in_a_new_process(training_peak, name, each):,.0f}" for each in settings)
        print("|", " | ".join([name, *peaks]), "|", flush=True)


def cost(batch, height, width, blocks):
    """The seconds of the first traced training step and of a later one, and the memory."""
    before = mebibytes("VmRSS")
    layers = [
        (nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(blocks)
    ]
    model, images = nn.Sequential(*sum(layers, ())), wg.randn(batch, 32, height, width)
    optimizer = wg.optim.SGD(model.parameters(), lr=0.001)
    step, seconds = wg.function(lambda x: optimizer.minimize(model(x).mean())), []
    for _ in range(4):
        start = time.perf_counter()
        step(images)
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:]), mebibytes("VmHWM") - before


def growth():
    usual = in_a_new_process(cost, 4, 224, 224, 6)
    print("| ten times the | first step | later step | memory |\n|---|--:|--:|--:|")
    for name, size in {
        "image area": (4, 700, 716, 6),
        "batch": (40, 224, 224, 6),
        "layers": (4, 224, 224, 60),
    }.items():
        ratios = (
            f"{a / b:.1f}x" for a, b in zip(in_a_new_process(cost, *size), usual, strict=True)
        )
        print("|", " | ".join([name, *ratios]), "|", flush=True)


class Block(nn.Module):
    """As users write it."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.relu, self.downsample = nn.ReLU(inplace=True), None
        if stride != 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x if self.downsample is None else self.downsample(x)
        return self.relu(y)


def users_resnet18():
    layers = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True)]
    layers += [nn.MaxPool2d(3, 2, 1), Block(64, 64, 1), Block(64, 64, 1)]
    for width in (128, 256, 512):
        layers += [Block(width // 2, width, 2), Block(width, width, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def python():
    resnet, image = users_resnet18().eval(), wg.randn(1, 3, 224, 224)
    mlp = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer, labels = wg.optim.Adam(mlp.parameters()), wg.randint(0, 10, (32,))

    def step(x):
        optimizer.minimize(nn.functional.cross_entropy(mlp(x), labels))

    cases = {
        "ResNet-18, under `no_grad`": (resnet, image, False),
        "ResNet-18, with gradients enabled": (resnet, image, True),
        "an Adam step of a tiny MLP": (step, wg.randn(32, 64), True),
    }
    print("| ms | eager | traced | `pure=True` | traced over pure |\n|---" + "|--:" * 4 + "|")
    for name, (function, x, is_taped) in cases.items():
        ways = {function: [], wg.function(function): [], wg.function(function, pure=True): []}
        for _, (way, times), turn in product(range(200), ways.items(), range(4)):
            with wg.set_grad_enabled(is_taped):
                start = time.perf_counter()
                way(x)
            times += [time.perf_counter() - start] * (turn > 0)
        medians = " | ".join(f"{1000 * np.median(times):.2f}" for times in ways.values())
        _, traced, pure = np.array([*ways.values()])
        print(f"| {name} | {medians} | {np.median(traced / pure) - 1:+.1%} |")


def serve(suite, name):
    """Times a case of `wingrad bench` whenever it reads a line."""
    case = import_module(f"wingrad.bench.{suite}").case(name, NETWORKS[name], Options(peers=()))
    (contender,) = case.prepare().contenders
    for _ in sys.stdin:
        first = contender.time()
        seconds = first if first > 0.2 else min(contender.time() for _ in range(2))
        print(seconds, mebibytes("VmHWM"), flush=True)


def beside(folder, rounds=60):
    """Two processes in short turns, since a shared machine changes its speed within seconds."""
    # Without `site`, an editable install does not come before the folder.
    paths = {"PYTHONPATH": os.pathsep.join([folder, *site.getsitepackages()])}
    starts = [([sys.executable, "-S"], os.environ | paths), ([sys.executable], None)]
    print("| | other, ms | this, ms | change | other, MiB | this, MiB |\n|---" + "|--:" * 5 + "|")
    for suite, name in product(("inference", "training"), NETWORKS):
        turns = [], []
        for _ in range(5):  # a process keeps the luck of its memory's placement
            with ExitStack() as stack:
                servers = [
                    stack.enter_context(
                        Popen([*python, __file__, "serve", suite, name], env=env, **_PIPES)
                    )
                    for python, env in starts
                ]
                for turn in range(-2, int(rounds) // (1 if suite == "inference" else 6)):
                    for which in (0, 1) if turn % 2 else (1, 0):
                        time.sleep(0.01)
                        print(file=servers[which].stdin, flush=True)
                        answer = [*map(float, servers[which].stdout.readline().split())]
                        turns[which].extend([answer] * (turn >= 0))
        (old, old_peak), (new, new_peak) = (np.array(each).T for each in turns)
        times = f"{1000 * np.median(old):,.1f} | {1000 * np.median(new):,.1f}"
        peaks = f"{old_peak.max():,.0f} | {new_peak.max():,.0f}"
        print(f"| {name}, {suite} | {times} | {np.median(new / old) - 1:+.1%} | {peaks} |")


def bfloat16():
    from wingrad.bench import inference, runtimes
    from wingrad.bench.method import measure

    runtimes.LOADERS[Peer.OPENVINO] = partial(runtimes._openvino, precision="bf16")
    options = Options(peers=(Peer.OPENVINO,), seconds=1.5)
    for case in inference.cases(options):
        ours, theirs = measure(replace(case, tolerance=0.1), options).timings
        times = f"{ours.seconds * 1e3:.1f} | {theirs.seconds * 1e3:.1f}"
        print(
            f"| {case.name} | {times} | {theirs.seconds / ours.seconds:.2f}x | {theirs.error:.0e} |"
        )


FAMILIES = {
    "depthwise": {
        "mobilenetv2": "MobileNetV2",
        "mobilenetv3": "MobileNetV3",
        "efficientnet_b0": "EfficientNet-B0",
        "efficientnetv2_s": "EfficientNetV2-S",
        "convnext_tiny": "ConvNeXt-T",
    },
    "grouped": {"regnety_016": "RegNetY-1.6GF", "resnext50": "ResNeXt-50"},
    "dense": {
        "densenet121": "DenseNet-121",
        "cspdarknet53": "CSPDarknet-53",
        "inception_v3": "Inception-v3",
    },
    "3-D": {"r3d_18": "R3D-18"},
    "Transformers": {
        "swin_tiny": "Swin-T",
        "dinov2_small": "DINOv2-S",
        "vit_base": "ViT-B",
        "minilm_16": "MiniLM",
        "distilbert_128": "DistilBERT",
        "whisper_tiny_encoder": "Whisper tiny, encoder",
        "wav2vec2_3s": "wav2vec 2.0",
    },
    "recurrent": {"lstm_100": "LSTM"},
    "speech synthesis": {"piper_tts": "Piper"},
}
_NETWORKS = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "vgg16": "VGG-16", "unet": "U-Net"}


def _by_case(paths):
    """Each case's results from all the runs, by its group and the start of its name."""
    cases = {}
    for path in paths:
        for result in json.loads(Path(path).read_text())["results"]:
            name = result["name"].split(",")[0].removesuffix(".onnx")
            cases.setdefault((result["group"], name), []).append(result)
    return cases


def _speedups(results):
    return np.array([result["speedup"] for result in results])


def _milliseconds(results, runtime):
    own = ([t["seconds"] for t in each["timings"] if t["runtime"] == runtime] for each in results)
    return 1e3 * np.median([min(seconds) for seconds in own])


def zoo(*paths):
    cases, medians = _by_case(paths), {}
    for family, models in FAMILIES.items():
        for file, title in models.items():
            results = cases[FILE_GROUP, file]
            ratios, shape = _speedups(results), results[0]["name"].split(", ")[1]
            medians.setdefault(family, []).append(np.median(ratios))
            times = (_milliseconds(results, r) for r in ("wingrad", "onnxruntime", "openvino"))
            spread = f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
            cells = family, title, shape, *(f"{t:#.3g}".rstrip(".") for t in times), spread
            print(f"| {' | '.join(cells)} |")
    for family, own in (medians | {"all": [*chain(*medians.values())]}).items():
        print(f"| {family} | {len(own)} | {geometric_mean(own):.2f}x | {min(own):.2f}x |")


def _bars(panel, title, rows):
    """A row is a label, its speed-ups and a family."""
    labels, ratios, families = zip(*rows, strict=True)
    middle = np.array([np.median(each) for each in ratios])
    spread = middle - [each.min() for each in ratios], [each.max() for each in ratios] - middle
    colours = {family: f"C{number}" for number, family in enumerate(dict.fromkeys(families))}
    own = [colours[family] for family in families]
    bars = panel.barh(labels, middle, xerr=spread, color=own, alpha=0.55, capsize=2)
    panel.bar_label(bars, fmt="%.2fx", padding=4)
    panel.axvline(1, color="#5b6672", linestyle="--", linewidth=1)
    panel.set(xlim=(0, 1.2 * max(map(max, ratios))), ylim=(len(rows) - 0.4, -0.6))
    panel.set_title(title, fontsize="medium")
    panel.spines[["top", "right"]].set_visible(False)
    if len(colours) > 1:
        first_bars = [bars[families.index(family)] for family in colours]
        panel.legend(
            first_bars, colours, frameon=False, fontsize="small", borderaxespad=0, loc="lower right"
        )


def chart(*paths):
    import matplotlib
    from matplotlib.figure import Figure

    cases, figure = _by_case(paths), Figure((10, 5.5), layout="constrained")
    panels = figure.subplot_mosaic(
        [["zoo", "inference"], ["zoo", "training step"]], width_ratios=(3, 2)
    )
    rows = [
        (title, _speedups(cases[FILE_GROUP, file]), family)
        for family, models in FAMILIES.items()
        for file, title in models.items()
    ]
    _bars(panels["zoo"], "ONNX files, over the faster of ONNX Runtime and OpenVINO", rows)
    for group, title in {
        "inference": "Inference, over the fastest engine",
        "training step": "A training step, over PyTorch",
    }.items():
        own = {name: results for (kind, name), results in cases.items() if kind == group}
        rows = [(_NETWORKS.get(name, name), _speedups(each), "") for name, each in own.items()]
        _bars(panels[group], title, rows)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(Path(__file__).parents[2] / "docs" / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    commands = memory, growth, python, serve, beside, bfloat16, zoo, chart
    {each.__name__: each for each in commands}[sys.argv[1]](*sys.argv[2:])
