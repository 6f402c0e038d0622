"""Real ranks with uneven shards report scikit-learn's values, also after resuming mid-epoch."""

import json

import numpy as np
import pytest
from distribute.measuring import CLASSES, LOGITS
from train.test_metrics import of_classes, rows_of


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::sklearn")
@pytest.mark.parametrize("ranks", [2, 3])
def test_metrics_are_the_whole_sets(start, tmp_path, ranks):
    start(ranks, "measuring.py").succeed()
    first, *others = (json.loads((tmp_path / f"{n}.json").read_text()) for n in range(ranks))
    assert others == [first] * (ranks - 1)
    counted = CLASSES.ravel() >= 0
    expected = of_classes(rows_of(LOGITS)[counted], CLASSES.ravel()[counted])
    for name, value in (expected | {"median": np.median(LOGITS)}).items():
        found = [history[prefix + name][0] for history in first for prefix in ("", "val_")]
        assert found == pytest.approx([value] * 4, abs=1e-12), name
