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

_MARK, _OURS = "WINGRAD_KEEPER", os.urandom(8).hex()
_GRACE_SECONDS = 5  # to write a checkpoint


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
    gpus = list(map(str, order["gpus"]))
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        own = visible.split(",")  # the others may be other people's
        gpus = list(dict.fromkeys(own[gpu % len(own)] for gpu in order["gpus"]))
    added = {"CUDA_VISIBLE_DEVICES": ",".join(gpus), _MARK: _OURS}
    return {**environment, **order["variables"], **added}


def _end(job: subprocess.Popen[bytes]) -> None:
    """With all that it has started, of which some, like torchrun's ranks, have left its group."""
    psutil = import_module("psutil")  # which Dask needs too
    for number in (signal.SIGTERM, signal.SIGKILL):
        everyone = psutil.process_iter(["environ"])
        family = [each for each in everyone if (each.info["environ"] or {}).get(_MARK) == _OURS]
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(job.pid, number)
        for each in family:
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(each.pid) != job.pid:
                    each.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        for each in family:
            with suppress(psutil.Error):
                while each.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.02)


def _wait_for_worker(is_over: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    is_over.set()


def _keep(order: Order) -> Order:
    is_orphan = threading.Event()
    threading.Thread(target=_wait_for_worker, args=(is_orphan,), daemon=True).start()
    with open(order["log"], "a", encoding="utf-8") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # an attempt of an earlier launch may still run
        if is_orphan.is_set():
            sys.exit(1)
        with suppress(FileNotFoundError), open(order["receipt"]) as earlier:
            if (result := dict(json.load(earlier)))["key"] == order["key"]:
                return result
            os.remove(order["receipt"])  # of another command, whose output this one will replace
        print(f"--- {time.strftime('%F %T')} {order['heading']}", file=log, flush=True)
        start = time.monotonic()
        job = subprocess.Popen(
            ["bash", "-c", order["command"]],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=order["folder"],
            env=_environment(order),
            start_new_session=True,
        )
        while job.poll() is None and not is_orphan.wait(0.02):
            pass
        # Taken now, as a job that is told to stop may well exit with 0.
        status, seconds = job.returncode, time.monotonic() - start
        _end(job)  # what it left in the background would hold its GPUs
        result = {"format": 1, "key": order["key"], "exit_status": status, "seconds": seconds}
        if status == 0:
            with open(unfinished := f"{order['receipt']}.tmp", "w") as file:
                json.dump(result, file)
                file.flush()
                os.fsync(file.fileno())
            os.replace(unfinished, order["receipt"])
        fcntl.flock(log, fcntl.LOCK_UN)
    return result


if __name__ == "__main__":
    print(json.dumps(_keep(json.loads(input()))))
