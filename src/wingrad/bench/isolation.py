"""A process for each of several ONNX files.

A crash then costs one result, memory does not pile up, and no model loads faster for coming second.
"""

import multiprocessing
import signal
import warnings
from multiprocessing.connection import Connection
from typing import NamedTuple

from wingrad.backends.cpu.runtime import get_num_threads, set_num_threads
from wingrad.bench.files import file_case
from wingrad.bench.method import Result, measure
from wingrad.bench.options import Options
from wingrad.errors import WingradError


class Failure(NamedTuple):
    """Why a file has no result."""

    file: str
    error: str
    is_bad_input: bool  # the file or its inputs were refused; otherwise a runtime broke


def measure_apart(path: str, options: Options) -> Result | Failure:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_measure, args=(path, options, get_num_threads(), sender))
    with receiver:
        with sender:  # once the child's end is the only one, its death ends the wait
            child.start()
        try:
            while isinstance(message := receiver.recv(), str):
                warnings.warn(message, stacklevel=1)
            outcome: Result | Failure = message
        except EOFError:
            child.join()
            outcome = Failure(path, _cause_of_death(child.exitcode or 0), is_bad_input=False)
        finally:
            child.kill()
            child.join()
    return outcome


def _measure(path: str, options: Options, threads: int, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and ends this process
    warnings.showwarning = lambda message, *_: parent.send(str(message))
    set_num_threads(threads)
    try:
        parent.send(measure(file_case(path, options), options))
    except WingradError as error:
        parent.send(Failure(path, str(error), is_bad_input=True))
    except Exception as error:
        parent.send(Failure(path, f"{type(error).__name__}: {error}", is_bad_input=False))


def _cause_of_death(status: int) -> str:
    how = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    return f"its process ended {how}; --no-peers tells whether a peer is the cause"
