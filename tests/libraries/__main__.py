"""Runs torchvision's and timm's model files on Wingrad, and counts the names that they use.

The arguments are parts of the names of the files to run. Without any, all run and targets apply.
"""

import sys
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from agreement import compare
from models import TIMM_FILES, TORCHVISION, from_timm
from uses import MODEL_FILES, count_uses, is_in_wingrad

LEAST_FILES, LEAST_SHARE = {"torchvision": 23, "timm": 30}, 0.98
KNOWN = {model.module: model for model in TORCHVISION}


def run_file(file):
    """Prints and returns "agrees", "wrong" for other numbers, or "fails" if it does not run."""
    try:
        model = KNOWN.get(file) or from_timm(file)
        verdict, report = "agrees", f"{model.builder}, {compare(model)}"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        verdict = "wrong" if isinstance(error, AssertionError) else "fails"
        report = f"{error!r:.300}, in {place.name}"
    print(f"{verdict:7}{file}: {report}", flush=True)
    return verdict


def run_files(parts):
    """The verdicts, counted for each library."""
    verdicts = defaultdict(Counter)
    for file in (file for file in [*KNOWN, *TIMM_FILES] if any(part in file for part in parts)):
        # In a process of its own, which gives all its memory back.
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            verdicts[file.partition(".")[0]][process.submit(run_file, file).result()] += 1
    for library, counts in verdicts.items():
        print(f"{library}: {counts['agrees']} of {counts.total()} files agree")
    return verdicts


def count_names():
    """The least share, among the libraries, of the uses that find their name in Wingrad."""
    lacking, shares = Counter(), []
    for library in MODEL_FILES:
        uses = count_uses(library)
        own = Counter({name: count for name, count in uses.items() if not is_in_wingrad(name)})
        shares.append(1 - own.total() / uses.total())
        print(f"{library}: Wingrad has {shares[-1]:.2%} of {uses.total():,} uses")
        lacking += own
    print("most used of the rest:", *(f"{name} ({n})" for name, n in lacking.most_common(12)))
    return min(shares)


warnings.simplefilter("ignore", FutureWarning)
verdicts = run_files(sys.argv[1:] or [""])
passes = not any(counts["wrong"] for counts in verdicts.values())
if not sys.argv[1:]:
    passes &= count_names() >= LEAST_SHARE
    passes &= all(verdicts[name]["agrees"] >= least for name, least in LEAST_FILES.items())
sys.exit(0 if passes else 1)
