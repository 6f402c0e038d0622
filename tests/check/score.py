"""How many planted faults `wingrad check` finds in 40 seconds: `python tests/check/score.py`.

A fault counts if a finding's reproducer fails with that fault alone, and passes with none.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from planted import FAULTS


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)


def check(name, out, *options):
    arguments = "--backend", f"planted:{name}", "--out", out, "--json"
    return json.loads(python("-m", "wingrad", "check", *arguments, *options).stdout)


def fails_with(name, finding):
    script = Path(finding["reproducer"], "reproduce.py")
    text = script.read_text().replace("load(TARGET)", f"load('planted:{name}')")
    other = script.with_name("other.py")
    other.write_text(text)
    return python(other).returncode != 0


def smallest_proof(name, findings):
    """The nodes in the smallest finding that is this fault's doing, or None."""
    for finding in sorted(findings, key=lambda each: len(each["operators"])):
        is_suspect = set(FAULTS[name].operators) <= set(finding["operators"])
        if is_suspect and fails_with(name, finding) and not fails_with("clean", finding):
            return len(finding["operators"])
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apart", action="store_true", help="a run for each fault")
    parser.add_argument("--seed", default=0)
    parser.add_argument("--cases", help="so many, in place of the 40 seconds")
    options = parser.parse_args()
    limit = ("--cases", options.cases) if options.cases else ("--seconds", 40)
    settings = "--seed", options.seed, *limit
    found = 0
    with TemporaryDirectory() as out:
        report = None
        for name in FAULTS:
            if options.apart:
                report = check(name, out, *settings, "--exitfirst")
            report = report or check("everything", out, *settings)
            nodes = smallest_proof(name, report["findings"])
            found += nodes is not None and nodes <= 3
            print(f"{name:40} {nodes or 'missed':>6} {report['seconds']:5.1f} s", flush=True)
    print(f"{found} of {len(FAULTS)} found and shrunk to at most 3 nodes; {report['totals']}")


if __name__ == "__main__":
    main()
