import runpy
from pathlib import Path

import numpy as np
import pytest

main = runpy.run_path(Path(__file__).resolve().parents[2] / "examples" / "sentences.py")["main"]


@pytest.fixture
def files(tmp_path):
    """Sentences of random words, of which one gives the class."""
    random, paths = np.random.default_rng(0), []
    for clue in ("naïve", "génial"):
        rows = [[clue, *(f"w{n}" for n in random.integers(30, size=6))] for _ in range(250)]
        paths.append(tmp_path / f"{len(paths)}.txt")
        paths[-1].write_text("\n".join(" ".join(random.permutation(r)) for r in rows), "cp1252")
    return list(map(str, paths))


def test_the_telling_word_is_learnt(files, capsys):
    main([*files, "--encoding", "cp1252"])
    assert capsys.readouterr().out.endswith("test accuracy 100.00%\n")


def test_another_encoding_is_asked_for(files):
    with pytest.raises(SystemExit, match=r"0\.txt.*--encoding"):
        main(files)
