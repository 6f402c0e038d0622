"""Try `torch.compile(backend="wingrad")` on architectures that a seed draws.

Each has random weights, and takes a training step without dropout, and then inference or
`generate`. All must run, with errors against float64 of at most ten times eager PyTorch's in every
output and gradient, and nine in ten must leave no operator of their graphs to PyTorch.
"""

import argparse
import json
import multiprocessing
import random
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path

import pictures
import torch
import transformer_models
import transformers
from subjects import UnbuildableError, first_runnable
from trials import MOST_RATIO, trial

LEAST_WHOLE = 0.9

# For each group: its share of 60 architectures, its families, and the attempts to build one.
GROUPS = {"timm": (20, pictures.timm_families, pictures.timm_attempts)}
for task, share in {"classification": 7, "segmentation": 2, "detection": 2, "video": 2}.items():
    sources = pictures.torchvision_families, pictures.torchvision_attempts
    GROUPS[f"torchvision-{task}"] = share, *(partial(each, task) for each in sources)
for kind, share in {"encoder": 6, "decoder": 8, "seq2seq": 4, "vision": 5, "audio": 4}.items():
    sources = transformer_models.families, transformer_models.attempts
    GROUPS[f"transformers-{kind}"] = share, *(partial(each, kind) for each in sources)


def outcome_of(name, seed):
    group, family = name.split("/")
    start = time.monotonic()
    torch.manual_seed(seed)
    try:
        subject = first_runnable(GROUPS[group][2](family))
    except UnbuildableError as error:
        return {"skipped": str(error)}
    try:
        outcome = trial(subject)
    except Exception as error:
        traceback.print_exc()
        outcome = {"error": f"{type(error).__name__}: {error}".partition("\n")[0]}
    return outcome | {"member": subject.member, "seconds": round(time.monotonic() - start)}


@cache
def worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def in_own_process(name, seed):
    try:
        return worker().submit(outcome_of, name, seed).result()
    except BrokenProcessPool:
        worker.cache_clear()
        return {"error": "its process died"}


def drawn(seed, count, outcome):
    """Names with outcomes. A family that cannot be built gives its place to the next one."""
    total = sum(share for share, *_ in GROUPS.values())
    turns, orders = [], {}
    for group, (share, families, _) in GROUPS.items():
        wanted = -(-count * share // total)
        turns += [(turn / wanted, group) for turn in range(wanted)]
        orders[group] = sorted(families())
        random.Random(f"{seed} {group}").shuffle(orders[group])
    for _, group in sorted(turns):  # the groups take turns, so that a fault shows early
        while orders[group]:
            name = f"{group}/{orders[group].pop()}"
            yield name, (found := outcome(name))
            if "skipped" not in found:
                break


def is_exact(outcome):
    return "ratios" in outcome and all(r <= MOST_RATIO for r, _ in outcome["ratios"].values())


def described(outcome):
    if "skipped" in outcome:
        return f"skipped, as eager PyTorch does not run it shrunken: {outcome['skipped'][:100]}"
    if "error" in outcome:
        return f"FAILS: {outcome['error']}"
    parts = [outcome["member"], f"{outcome['seconds']} s"]
    for mode, (ratio, tensor) in outcome["ratios"].items():
        parts.append(f"{mode} {ratio:.1f}x" + f" INEXACT in {tensor}" * (ratio > MOST_RATIO))
    parts += [f"LEAVES {name} ({reason})" for name, reason in outcome["left"].items()]
    if outcome["outside"]:
        parts.append(f"outside Dynamo's graphs: {' '.join(outcome['outside'])}")
    return ", ".join(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as timm/convnext, in place of a draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--keep", type=Path, help="a folder of outcomes, to resume from")
    options = parser.parse_args()
    for name in options.names:
        group, _, family = name.partition("/")
        if group not in GROUPS or family not in GROUPS[group][1]():
            parser.error(f"{name} is no family; a name starts with one of {', '.join(GROUPS)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()

    def outcome(name):
        if options.keep is None:
            return in_own_process(name, options.seed)
        path = options.keep / f"{name}.{options.seed}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(json.dumps(in_own_process(name, options.seed)))
            path.with_suffix(".part").replace(path)
        return json.loads(path.read_text())

    named = ((name, outcome(name)) for name in options.names)
    tried = []
    for name, found in named if options.names else drawn(options.seed, options.count, outcome):
        print(f"{name}: {described(found)}", flush=True)
        tried += [found] * ("skipped" not in found)
    ran = [each for each in tried if "error" not in each]
    exact, whole = sum(map(is_exact, ran)), [each for each in ran if not each["left"]]
    print(
        f"Of {len(tried)} architectures, {len(ran)} run, {exact} are within {MOST_RATIO}x of eager "
        f"PyTorch's error, and {len(whole)} leave no operator of their graphs to PyTorch "
        f"({sum(not each['outside'] for each in whole)} also have none outside the graphs)."
    )
    return 0 if tried and exact == len(tried) and len(whole) >= LEAST_WHOLE * len(tried) else 1


if __name__ == "__main__":
    sys.exit(main())
