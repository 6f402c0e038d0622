"""How the samples of an entry ended."""

import contextlib
import re
import traceback
from collections import Counter

import pytest
from conformance.comparison import DisagreementError
from conformance.conversion import InexpressibleError

import wingrad as wg


def is_refusal(error):
    """Whether Wingrad says that it does not do this, and not that the sample is malformed."""
    if isinstance(error, InexpressibleError | wg.ArgumentError | wg.DTypeError):
        return True
    return isinstance(error, wg.WingradError) and "support" in str(error)


class Tally:
    def __init__(self):
        self.agreed = 0
        self.refused = Counter()
        self.failures = []

    @contextlib.contextmanager
    def sample(self, describe):
        """Counts the block as agreed, refused, wrong or crashed. `describe()` names the sample."""
        try:
            yield
        except DisagreementError as error:
            self.failures.append(f"wrong: {describe()}\n    {error}")
        except Exception as error:
            if is_refusal(error):
                self.refused[re.sub(r"[(\[][-\d, ]*[)\]]|(?<![a-z\d])\d+", "_", str(error))] += 1
            else:
                at = traceback.extract_tb(error.__traceback__)[-1]
                where = f"{at.filename.rpartition('/')[2]}:{at.lineno}"
                self.failures.append(f"crashed: {describe()}\n    {where}: {error!r}")
        else:
            self.agreed += 1

    def conclude(self, record_property):
        """Records the counts, and fails unless some agreed and the rest were refused."""
        record_property("tally", (self.agreed, len(self.failures), dict(self.refused)))
        if self.failures:
            heading = f"{len(self.failures)} samples failed, and {self.agreed} agreed"
            shown = self.failures[:: -(-len(self.failures) // 4)]
            pytest.fail("\n".join([heading, *shown]), pytrace=False)
        if not self.agreed:
            pytest.fail(f"no sample agreed; refused: {dict(self.refused)}", pytrace=False)
