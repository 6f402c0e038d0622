"""Runs torchvision's and timm's model files on Wingrad, and counts the names that they use.

The arguments are parts of the names of the files to run. Without any, all run and targets apply.
"""

import sys
import traceback
import warnings
from collections import Counter

from agreement import compare
from models import TIMM_FILES, TORCHVISION, from_timm
from uses import MODEL_FILES, count_uses, is_in_wingrad

LEAST_FILES, LEAST_SHARE = {"torchvision": 23, "timm": 30}, 0.98


def run_files(parts):
    """How many files of each library agree, and how many of them ran and gave other numbers."""
    known = {model.module: model for model in TORCHVISION}
    tried, agreed, wrong = Counter(), Counter(), 0
    for file in (file for file in [*known, *TIMM_FILES] if any(part in file for part in parts)):
        tried[library := file.partition(".")[0]] += 1
        try:
            model = known.get(file) or from_timm(file)
            print(f"ok      {file} ({model.builder}): {compare(model)}", flush=True)
            agreed[library] += 1
        except Exception as error:
            wrong += isinstance(error, AssertionError)
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"FAILED  {file}: {error!r:.300}, in {place.name}", flush=True)
    for library, count in tried.items():
        print(f"{library}: {agreed[library]} of {count} files agree")
    return agreed, wrong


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
agreed, wrong = run_files(sys.argv[1:] or [""])
is_enough = sys.argv[1:] or (count_names() >= LEAST_SHARE and agreed >= Counter(LEAST_FILES))
sys.exit(1 if wrong or not is_enough else 0)
