"""Runs one job on a worker: once at a time, never after it has succeeded, and not past its worker.

A worker gets this module by value, so it needs no Wingrad. It runs it as a process of its own,
whose input closes when the worker dies, however that happens.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

Order = dict[str, Any]


def hand_over(source: str, order: Order) -> Order:
    """The worker's task. Gives the job's `exit_status` and `seconds`."""
    import_module("distributed").secede()  # the plan says what runs at once, not Dask's threads
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-I", "-c", source]
    with subprocess.Popen(command, start_new_session=True, text=True, **pipes) as keeper:
        assert keeper.stdin and keeper.stdout and keeper.stderr
        print(json.dumps(order), file=keeper.stdin, flush=True)
        answer, trouble = keeper.stdout.read(), keeper.stderr.read()
    if not answer:
        raise OSError(trouble.strip().rpartition("\n")[2] or "its keeper was killed")
    return dict(json.loads(answer))


def _environment(order: Order) -> dict[str, str]:
    environment: dict[str, str] = order["environment"] or dict(os.environ)
    own = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    is_within = all(own) and max(order["gpus"], default=0) < len(own)
    gpus = ",".join(own[gpu] if is_within else str(gpu) for gpu in order["gpus"])
    return {**environment, **order["variables"], "CUDA_VISIBLE_DEVICES": gpus}


def _end(job: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(job.pid, signal.SIGKILL)


def _end_with_worker(jobs: list[subprocess.Popen[bytes]], starting: threading.Lock) -> None:
    os.read(sys.stdin.fileno(), 1)
    with starting:
        for job in jobs:
            _end(job)
        if not jobs:
            os._exit(1)


def _keep(order: Order) -> Order:
    jobs: list[subprocess.Popen[bytes]] = []
    starting = threading.Lock()
    threading.Thread(target=_end_with_worker, args=(jobs, starting), daemon=True).start()
    with open(order["log"], "a", encoding="utf-8") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # an attempt of an earlier launch may still run
        with suppress(FileNotFoundError), open(order["receipt"]) as earlier:
            return dict(json.load(earlier))
        print(f"--- {time.strftime('%F %T')} {order['heading']}", file=log, flush=True)
        start = time.monotonic()
        with starting:
            job = subprocess.Popen(
                ["bash", "-c", order["command"]],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=order["folder"],
                env=_environment(order),
                start_new_session=True,
            )
            jobs.append(job)
        result = {"format": 1, "exit_status": job.wait(), "seconds": time.monotonic() - start}
        _end(job)  # what it left in the background would hold its GPUs
        if not job.returncode:
            with open(unfinished := f"{order['receipt']}.tmp", "w") as file:
                json.dump(result, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(unfinished, order["receipt"])
        fcntl.flock(log, fcntl.LOCK_UN)
    return result


if __name__ == "__main__":
    print(json.dumps(_keep(json.loads(input()))))
