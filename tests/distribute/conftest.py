import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytest.importorskip("mpi4py")


class Job:
    """Real ranks. They are told apart from all other processes by a mark in their environment."""

    def __init__(self, command, folder, settings=()):
        self.mark, self.folder = os.urandom(8).hex(), folder
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"JOB": self.mark, **dict(settings)},
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def members(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("JOB") == self.mark]

    def sockets(self):
        for process in self.members():
            with suppress(psutil.NoSuchProcess):  # a loader's workers end with each epoch
                yield from process.net_connections()

    def wait_for(self, name):
        deadline = time.monotonic() + 600
        while not (self.folder / name).exists():
            assert self.process.poll() is None, self.process.communicate()[1]
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def finish(self, seconds=900):
        self.out, self.err = self.process.communicate(timeout=seconds)
        self.status = self.process.returncode
        deadline = time.monotonic() + 60  # a loader's workers notice their parent's end by polling
        while self.members():
            assert time.monotonic() < deadline, self.members()
            time.sleep(0.05)
        return self

    def succeed(self):
        assert self.finish().status == 0, self.err
        return self


@pytest.fixture
def start(tmp_path):
    """Starts `wingrad distribute -n RANKS ...`, or with `plain`, mpiexec itself."""
    jobs = []

    def start(ranks, program, *arguments, plain=False):
        program = Path(__file__).with_name(program) if program.endswith(".py") else program
        command, settings = [sys.executable, "-m", "wingrad", "distribute", "-n", ranks], {}
        if plain:  # the one of MPICH's two that opens no port
            mpiexec = Path(sys.executable).with_name("mpiexec.gforker")
            command = [mpiexec, "-n", ranks, sys.executable]
            settings = {"UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}
        jobs.append(Job([*command, program, *arguments], tmp_path, settings))
        return jobs[-1]

    yield start
    for process in (each for job in jobs for each in job.members()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
