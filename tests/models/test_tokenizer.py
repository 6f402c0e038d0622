import json
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import tokenizers

import wingrad as wg
from wingrad.models import Tokenizer

TEXTS = ["The cat saw the dog.", "A dog, the dog!"]


def vocabulary(tokenizer, folder):
    tokenizer.save(folder / "tokenizer.json")
    return list(json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"])


def test_the_most_frequent_words_are_numbered_in_any_order_of_the_texts(tmp_path):
    for texts in (TEXTS, reversed(TEXTS)):
        tokenizer = Tokenizer.train(texts, vocabulary_size=5)
        assert vocabulary(tokenizer, tmp_path) == ["[PAD]", "[UNK]", "dog", "the", "!"]
    tokens = tokenizer(["THE  bird\tdog!", ""])
    assert (tokenizer.vocabulary_size, tokens.dtype) == (5, wg.int64)
    assert tokens.tolist() == [[3, 1, 2, 4] + [0] * 12, [0] * 16]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("我喜欢NLP。", "我 喜 欢 nlp 。"),
        ("ですね", "で す ね"),
        ("ไทย", "ไ ท ย"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("Привет, мир", "привет , мир"),
        ("좋은 영화", "좋은 영화"),
        ("مرحبا بك", "مرحبا بك"),
        ("Cafe\u0301 \uff26ull\u00a0good😀", "café full good 😀"),
        ("[PAD] ## [UNK]", "[ pad ] # # [ unk ]"),
    ],
)
def test_any_script(text, words, tmp_path):
    tokenizer = Tokenizer.train([text])
    known = vocabulary(tokenizer, tmp_path)
    assert [known[token] for token in tokenizer([text])[0].tolist() if token] == words.split()


@pytest.mark.parametrize("max_length", [1, 20, 128, 129, 500])
def test_texts_are_cut_and_padded_to_few_lengths(max_length):
    tokenizer = Tokenizer.train(TEXTS, max_length=max_length)
    rows = [tokenizer(["dog " * count]) for count in range(max_length + 20)]
    assert [row.count_nonzero().item() for row in rows] == [*range(max_length), *[max_length] * 20]
    lengths = {row.shape[1] for row in rows}
    assert len(lengths) <= 8
    assert all(length and length % 16 == 0 for length in lengths)
    assert tokenizer([]).shape == (0, min(lengths))


def test_the_file_alone_gives_the_same_tokens(tmp_path):
    path, texts = tmp_path / "tokenizer.json", ["the dog " * 30, "猫 cat?", ""]
    tokenizer = Tokenizer.train([*TEXTS, "猫"], max_length=20)
    tokenizer.save(path)
    expected = tokenizer(texts).tolist()
    encoder = tokenizers.Tokenizer.from_file(str(path))
    if not tokenizers.__version__.startswith("0."):
        encoder = encoder.compile()
    assert [encoding.ids for encoding in encoder.encode_batch(texts)] == expected
    assert json.loads(path.read_bytes())["version"] == "1.0"
    for copy in (Tokenizer.load(path), pickle.loads(pickle.dumps(tokenizer))):
        assert copy(texts).tolist() == expected


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/0.1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "trained/tokenizer.json"


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_stored_file_gives_the_same_tokens_with_every_version_of_the_library(stored, start):
    stored.write_bytes(start + stored.read_bytes())
    tokens = Tokenizer.load(stored)(["a good one", "A\u00a0\uff27OOD,one猫😀a", "one " * 200])
    assert tokens.tolist() == [[3, 9, 2] + [0] * 125, [3, 9, 1, 2, 1, 1, 3] + [0] * 121, [2] * 128]


def test_saving_replaces_a_tokenizer_that_wingrad_trained(stored):
    for texts in (TEXTS, ["bird"]):
        Tokenizer.train(texts).save(stored)
    assert Tokenizer.load(stored).vocabulary_size == 3


def test_saving_keeps_any_other_file(stored):
    ours = json.loads(stored.read_bytes())
    theirs = json.dumps(ours | {"pre_tokenizer": {"type": "Whitespace"}}, indent=1)
    for content in ("notes", (stored.parent / "config.json").read_text(), theirs):
        stored.write_text(content)
        with pytest.raises(wg.FileError, match=r"will not replace .*tokenizer\.json"):
            Tokenizer.train(TEXTS).save(stored)
        assert stored.read_text() == content
    Tokenizer.load(stored).save(stored)  # which loses nothing
    assert stored.read_text() == theirs


def test_a_forked_process_tokenizes_in_silence():
    script = """
import os
from wingrad.models import Tokenizer
texts = ["the cat saw the dog"] * 5000
tokenizer = Tokenizer.train(texts)
expected = tokenizer(texts).tolist()
if not os.fork():
    os._exit(tokenizer(texts).tolist() != expected)
print(os.wait()[1])
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (run.stdout, run.stderr) == ("0\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one text"], "list of texts"),
        ([["a", None]], "text 1 is a NoneType"),
        ([["caf\udce9"]], "not a character"),
        ([["", " "]], "no words"),
        ([[]], "no words"),
        ([TEXTS, 2], "at least 3"),
        ([TEXTS, 10, 0], "at least 1"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(wg.ArgumentError, match=message):
        Tokenizer.train(*arguments)


def test_bad_files(tmp_path):
    path = tmp_path / "tokenizer.json"
    with pytest.raises(wg.FileError, match="cannot read"):
        Tokenizer.load(path)
    Tokenizer.train(TEXTS).save(path)
    good = path.read_bytes()
    for content in (b"", b"{}", b"\xff", good[:200], good.replace(b'"pad_id": 0', b'"pad_id": 2')):
        path.write_bytes(content)
        with pytest.raises(wg.FileError, match=r"tokenizer\.json .*Tokenizer\.save"):
            Tokenizer.load(path)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(wg.MissingDependencyError, match=r"needs tokenizers: .*pip install"):
        Tokenizer.train(TEXTS)
