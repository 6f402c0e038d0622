"""What became of a case."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from wingrad.core.op import Array


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"  # the backend says so
    DISPUTED = "disputed"  # the oracles disagree, or cannot tell
    SKIPPED = "skipped"  # it was planned, and the run ended without it


@dataclass(frozen=True)
class Verdict:
    status: Status
    # A failure's: "wrong value", "special value", "wrong shape", "wrong type" or a BackendError's.
    kind: str = ""
    message: str = ""
    is_confirmed: bool = True  # by more than `onnx.reference`
    error: float | None = None  # of a pass, in units of the largest result's last place
    expected: Sequence[Array] = ()
    tolerances: Sequence[Array] = ()
    reconsider: Callable[[], Verdict] | None = None  # judges the same outputs again

    @property
    def has_failed(self) -> bool:
        return self.status is Status.FAIL

    @property
    def way(self) -> tuple[str, str]:
        """Equal for cases that fail in the same way."""
        cause = self.message.partition(", after ")[0] if self.kind == "crash" else self.message
        return self.kind, gist(cause) if self.kind in ("error", "crash") else ""


def gist(message: str) -> str:
    """A message without its numbers, shapes and quoted names."""
    words = re.sub(r"'[^']*'|\"[^\"]*\"|[(\[{][^()\[\]{}]*[)\]}]|\S*\d\S*", " ", message)
    return " ".join(dict.fromkeys(re.findall(r"\w+", words)))
