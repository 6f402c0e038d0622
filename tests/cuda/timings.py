"""The core of `wingrad bench --device cuda`, for a machine that lacks the command's packages."""

import sys

from wingrad.bench import Options, Suite, cases, measure, summarise
from wingrad.bench.options import NetworkName, Peer

options = Options(
    suites=(Suite.INFERENCE, Suite.TRAINING, Suite.LAYERS),
    networks=(NetworkName.RESNET18,),
    peers=(Peer.PYTORCH,),
    device="cuda",
    seconds=0.1,
    pause=0,
)
results = []
for case in cases(options):
    if not case.group.startswith("other"):
        results.append(measure(case, options))
        print(case.title, results[-1].algorithm, *results[-1].timings, sep="\n  ", flush=True)
print(*summarise(results), sep="\n")
sys.exit(any(result.wrong for result in results))
