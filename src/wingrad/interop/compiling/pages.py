"""Whether memory still holds what a file does, as the weights do that transformers has loaded.

Those lie in a private mapping of their file. The first write to a page of it, by anyone, gives the
process a page of its own, and Linux tells the two kinds apart.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

_MAPS, _PAGEMAP = Path("/proc/self/maps"), "/proc/self/pagemap"
_PRESENT, _OF_FILE = 0b100, 0b001  # the top bits of a page's entry; the one between is for swap


def pages_of(address: int, size: int) -> range:
    return range(address // mmap.PAGESIZE, -(-(address + size) // mmap.PAGESIZE))


def merged(runs: Iterable[range]) -> list[range]:
    result: list[range] = []
    for run in sorted(runs, key=lambda each: each.start):
        if result and run.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(run.stop, result[-1].stop))
        else:
            result.append(run)
    return result


def private_file_mappings() -> list[range]:
    """There are none where the system does not show its pages."""
    if not os.access(_PAGEMAP, os.R_OK):
        return []
    found = []
    for addresses, rights, _, _, inode, *_ in map(bytes.split, _MAPS.read_bytes().splitlines()):
        if rights.endswith(b"p") and int(inode):
            start, stop = (int(each, 16) for each in addresses.split(b"-"))
            found.append(pages_of(start, stop - start))
    return found


def are_unwritten(runs: Sequence[range]) -> bool:
    """For pages of private mappings."""
    if not runs:
        return True
    with open(_PAGEMAP, "rb", buffering=0) as pagemap:
        entries = b"".join(os.pread(pagemap.fileno(), 8 * len(run), 8 * run.start) for run in runs)
    kinds = np.frombuffer(entries, np.uint64) >> 61
    return bool(((kinds == 0) | (kinds == _PRESENT | _OF_FILE)).all())


def are_the_files(run: range, mappings: Iterable[range]) -> bool:
    is_mapped = any(run.start in each and run.stop <= each.stop for each in mappings)
    return is_mapped and are_unwritten([run])
