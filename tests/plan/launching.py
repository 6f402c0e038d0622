"""What the tests of launches and of exports share."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

WINGRAD = [sys.executable, "-m", "wingrad"]
ODD = "../it's $(touch hacked) `x`\n: [a]"
HANGS_ONCE = "echo $$ >> pids; [ -e go ] || sleep 3000"
PATIENCE = 600  # seconds, for what must happen on however busy a machine


def job(name, run="true", after=(), resource="T4:1"):
    noted = f'echo "$WINGRAD_JOB:$CUDA_VISIBLE_DEVICES" >> started; {run}'
    return {"name": name, "run": noted, "after": list(after), "runtime": {resource: "1h"}}


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def launch(*options, folder="."):
    """Of plan.json in the current folder."""
    plan = os.path.relpath("plan.json", folder)
    done = subprocess.run(
        [*WINGRAD, "launch", plan, "--json", *options],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert "Traceback" not in done.stderr
    return done.returncode, {x["name"]: x for x in json.loads(done.stdout)["jobs"]}


def attempts(*options, folder="."):
    status, found = launch(*options, folder=folder)
    assert status == 0
    return {name: each["attempts"] for name, each in found.items()}


def family_of(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def contents(folder):
    """With the permissions."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {x: (x.lstat().st_mode, x.is_file() and x.read_bytes()) for x in paths}
