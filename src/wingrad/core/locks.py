"""Locks that a forked child finds free, whichever thread held them."""

from __future__ import annotations

import os
import threading
from weakref import WeakSet

# Held while a tensor's values are replaced or its memory is donated. A fork waits for it, so that
# the child finds every tensor whole.
write_lock = threading.RLock()
os.register_at_fork(
    before=write_lock.acquire,
    after_in_parent=write_lock.release,
    after_in_child=write_lock.release,
)


class ForkSafeLock:
    """For long work, which a fork does not wait for: `with each.lock: ...`. It is reentrant."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _locks.add(self)


_locks: WeakSet[ForkSafeLock] = WeakSet()


def _free_those_of_other_threads() -> None:
    for each in _locks:
        if each.lock.acquire(blocking=False):
            each.lock.release()
        else:
            each.lock = threading.RLock()


os.register_at_fork(after_in_child=_free_those_of_other_threads)
