"""The parent of one rank under `wingrad distribute`. It imports nothing but the standard library.

It gives the rank its share of the machine and reports its end. It then stays, as mpiexec would
otherwise kill the other ranks in mid-sentence, until the launcher kills it or is gone itself.
"""

import json
import os
import signal
import subprocess
import threading

COMMAND = "WINGRAD_COMMAND"  # not in the arguments, where mpiexec would read ":" as its own
PASSED_ON = (signal.SIGINT, signal.SIGTERM)


def _end_all_without(launcher: int) -> None:
    try:
        os.read(launcher, 1)
    finally:
        os.killpg(0, signal.SIGKILL)


def _accept_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)


def main() -> None:
    orders, rank = json.loads(os.environ["WINGRAD_SUPERVISED"]), int(os.environ["PMI_RANK"])
    (cpus, settings), (stdin, stdout, stderr) = orders["shares"][rank], orders["streams"]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
    process = subprocess.Popen(
        json.loads(os.environ.pop(COMMAND)),
        env=os.environ | settings,
        stdin=stdin if rank == 0 else subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=[int(os.environ["PMI_FD"])],
        preexec_fn=_accept_signals,
    )
    threading.Thread(target=_end_all_without, args=[orders["line"]]).start()
    os.write(orders["line"], f"{rank} {process.wait()}\n".encode())


if __name__ == "__main__":
    main()
