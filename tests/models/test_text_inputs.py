"""Token ids against those of transformers, and the batches that are made of them."""

import json
import random

import numpy as np
import pytest
from models.published import hub_file
from models.tiny_texts import RECORD, TEXTS, TOKENIZERS, ids_in_transformers, write_files

import wingrad as wg
from wingrad.data.samplers import LengthBatchSampler
from wingrad.errors import ArgumentError, FileError
from wingrad.models.text.inputs import TextInputs, encoder_of
from wingrad.models.text.published import read_tokenizer, tokenizer_files


def ids_of(source, texts=TEXTS):
    return [each.ids.tolist() for each in TextInputs(read_tokenizer(source)).encode(texts)]


@pytest.mark.parametrize("case", TOKENIZERS)
def test_ids_are_those_that_transformers_gave(case, tmp_path):
    expected = json.loads(RECORD.read_text())[case]
    published = write_files(tmp_path / "published", TOKENIZERS[case])
    assert ids_of(published) == expected
    config = {"config.json": TOKENIZERS[case]["config.json"]}
    tuned = write_files(tmp_path / "tuned", tokenizer_files(published) | config)
    assert ids_of(tuned) == ids_of(tuned / "tokenizer.json") == expected


@pytest.mark.parametrize("case", TOKENIZERS)
@pytest.mark.parametrize("lower", [False, True])
def test_transformers_reads_a_tuned_tokenizer_as_we_do(case, lower, tmp_path):
    pytest.importorskip("transformers")
    files = TOKENIZERS[case] | {"sentence_bert_config.json": {"do_lower_case": lower}}
    written = tokenizer_files(write_files(tmp_path / "published", files), 11)
    tuned = write_files(tmp_path / "tuned", written | {"config.json": files["config.json"]})
    assert ids_in_transformers(tuned, TEXTS) == ids_of(tuned) == ids_of(tuned / "tokenizer.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
        ("FacebookAI/roberta-base", 512),
        ("google-bert/bert-base-cased", 512),
    ],
)
def test_published_tokenizers_agree_with_transformers(name, limit):
    pytest.importorskip("transformers")
    hub_file(name, "tokenizer.json")
    texts = [*TEXTS, "long-winded;  unbelievably " * 3000, "x" * 20000 + " end"]
    assert ids_of(name, texts) == ids_in_transformers(name, texts, limit)


@pytest.mark.parametrize("case", ["cased", "left", "merges.txt"])
def test_texts_are_cut_and_padded_as_the_library_would(case, tmp_path):
    specification = read_tokenizer(write_files(tmp_path, TOKENIZERS[case]))
    draw, words = random.Random(0), ["a", "ab", "B", " ", "   ", "\t", "猫", " " * 150, "b" * 120]
    texts = ["".join(draw.choices(words, k=draw.choice([0, 5, 25, 300]))) for _ in range(80)]
    inputs, expected = TextInputs(specification), encoder_of(specification).encode_batch(texts)
    ids, mask = inputs(texts)
    assert ids.tolist() == [each.ids for each in expected]
    assert mask.tolist() == [each.attention_mask for each in expected]
    whole = encoder_of(json.dumps(json.loads(specification) | {"truncation": None}))
    is_cut = [sum(each.attention_mask) > 20 for each in whole.encode_batch(texts)]
    assert [each.is_cut for each in inputs.encode(texts)] == is_cut and 0 < sum(is_cut) < 80


@pytest.mark.parametrize(
    ("changes", "length", "error", "message"),
    [
        ({}, 21, ArgumentError, "at most 20 tokens, not 21"),
        ({}, 2, ArgumentError, "allow at least 3"),
        ({"tokenizer_config.json": "{"}, None, FileError, "tokenizer_config.json .* as JSON"),
        ({"tokenizer_config.json": [1]}, None, FileError, "damaged"),
        ({"vocab.txt": "a\nb"}, None, FileError, r"no \[CLS\]"),
        ({"vocab.txt": ""}, None, FileError, "no tokenizer.json or vocab.txt"),
        (
            {"tokenizer_config.json": {"tokenizer_class": "BertJapaneseTokenizer"}},
            None,
            FileError,
            "cannot be built without one",
        ),
    ],
)
def test_what_would_give_other_tokens_is_refused(changes, length, error, message, tmp_path):
    folder = write_files(tmp_path, TOKENIZERS["vocab.txt"] | changes)
    with pytest.raises(error, match=message):
        TextInputs(tokenizer_files(folder, length)["tokenizer.json"])


def test_batches_by_length_have_little_padding_and_differ_between_passes():
    lengths = np.random.default_rng(0).integers(1, 100, 1003)
    sampler = LengthBatchSampler(lengths, 8, shuffle=True)
    loader = wg.data.DataLoader(range(1003), batch_sampler=sampler, collate_fn=tuple)
    first, second = list(loader), list(loader)
    assert sorted(sum(first, ())) == list(range(1003)) and len(first) == len(loader) == 126
    longest = [lengths[list(batch)].max() for batch in first]
    assert np.dot(longest, list(map(len, first))) < 1.1 * lengths.sum()
    assert abs(np.corrcoef(longest[:-1], longest[1:])[0, 1]) < 0.3
    assert not set(first) & set(second)
    loader.epoch = 1
    assert list(loader.iterate(50)) == second[50:]
