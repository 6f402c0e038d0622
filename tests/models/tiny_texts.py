"""Tiny tokenizers and sentence encoders, in each form in which they are published.

Run `python -m models.tiny_texts` in tests/, where sentence-transformers is installed, to record its
answers and those of transformers in tiny_texts.json.
"""

import json
from pathlib import Path

from models import tiny_transformers
from safetensors.numpy import save_file

RECORD = Path(__file__).with_suffix(".json")
TEXTS = [
    "",
    "a B  bé, É\t",
    "ab[MASK] [mask]<mask> a <mask>b<s> NEW new",
    "猫猫 ж😀\0",
    "a b ab " * 200 + "e",
    " " * 999 + "e a",
]
SENTENCES = ["a", "b c D e a b", "", "e e d", "a b c d e " * 40]

_PIECES = [*tiny_transformers.WORDS, "##b", "##é", "##e", "B", "é", "É", "猫", "##猫", ",", "["]
_PAIRS = ["<s>", "<pad>", "</s>", "<unk>", *"abeBĠĉ<>Ã©", "ab", "Ġa", "Ġab", "<mask>"]
_BERT = {"vocab.txt": "\n".join(_PIECES) + "\n", "config.json": {"model_type": "bert"}}
_ROBERTA = {
    "vocab.json": {token: number for number, token in enumerate(_PAIRS)},
    "merges.txt": "#version: 0.2\na b\nĠ a\nĠ ab\n",
    "config.json": {"model_type": "roberta", "max_position_embeddings": 22},
}
_STALE = {
    "version": "1.0",
    "truncation": {"max_length": 5, "strategy": "LongestFirst", "stride": 0},
    "padding": {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
    "added_tokens": [],
    "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    | {"strip_accents": None, "lowercase": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "decoder": None,
    "model": {"type": "WordPiece", "vocab": {x: number for number, x in enumerate(_PIECES)}}
    | {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
}


def _with(files, **settings):
    return files | {"tokenizer_config.json": {"model_max_length": 20, **settings}}


# Each cuts at 20 tokens.
TOKENIZERS = {
    "vocab.txt": _BERT | {"config.json": {"model_type": "bert", "max_position_embeddings": 20}},
    "cased": _with(_BERT, do_lower_case=False),
    "accents": _with(_BERT, strip_accents=False, tokenize_chinese_chars=False),
    "left": _with(_BERT, truncation_side="left", padding_side="left"),
    "split": _with(_BERT, split_special_tokens=True),
    "added_tokens.json": _with(_BERT) | {"added_tokens.json": {"new": len(_PIECES)}},
    "added_tokens_decoder": _with(
        _BERT, added_tokens_decoder={len(_PIECES): {"content": "NEW", "normalized": False}}
    ),
    "special_tokens_map.json": _with(_BERT)
    | {"special_tokens_map.json": {"additional_special_tokens": ["NEW"], "mask_token": "<mask>"}},
    "stale": _with(_BERT, do_lower_case=False) | {"tokenizer.json": _STALE},
    "generic": _with(_BERT, do_lower_case=False, tokenizer_class="PreTrainedTokenizerFast")
    | {"tokenizer.json": _STALE},
    "merges.txt": _ROBERTA,
    "prefix space": _with(
        _ROBERTA,
        add_prefix_space=True,
        mask_token={"__type": "AddedToken", "content": "<mask>", "lstrip": True},
    ),
}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, "utf-8")
    return folder


def _pooling(**config):
    return "Pooling", {"word_embedding_dimension": 8, **config}


def _dense(inputs, outputs, activation, bias=True):
    config = {"in_features": inputs, "out_features": outputs, "bias": bias}
    return "Dense", config | {"activation_function": f"torch.nn.modules.{activation}"}


_FLAGS = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens", "max_tokens"]
_PROMPTS = {"prompts": {"query": "a b ", "passage": "c "}, "default_prompt_name": "query"}
# The modules after the transformer, and the other files.
ENCODERS = {
    "plain": (None, {}),
    "mean": ([_pooling(pooling_mode_mean_tokens=True), ("Normalize", None)], {}),
    "flags": ([_pooling(**{f"pooling_mode_{x}": True for x in [*_FLAGS, "cls_token"]})], {}),
    "dense": (
        [
            _pooling(pooling_mode=["max", "cls"]),
            _dense(16, 6, "activation.Tanh"),
            _dense(6, 4, "linear.Identity", bias=False),
            ("Normalize", None),
        ],
        {},
    ),
    "settings": (
        [_pooling(pooling_mode="mean"), ("Normalize", None)],
        {
            "config_sentence_transformers.json": _PROMPTS | {"truncate_dim": 5},
            "sentence_bert_config.json": {"max_seq_length": 7, "do_lower_case": True},
            "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": False},
        },
    ),
}


def write_encoder(folder, modules, files):
    def bare(weights):
        return {x.removeprefix("bert."): y for x, y in weights.items() if x.startswith("bert.")}

    tiny_transformers.write(folder, "bert", bare, architectures=["BertModel"])
    listed = []
    for number, (kind, config) in enumerate([("Transformer", None), *(modules or ())]):
        path = f"{number}_{kind}" if number else ""
        type_ = f"sentence_transformers.models.{kind}"
        listed.append({"idx": number, "name": str(number), "path": path, "type": type_})
        write_files(folder, {f"{path}/config.json": config} if config else {})
        if kind == "Dense":
            shape = config["out_features"], config["in_features"]
            shapes = {"linear.weight": shape, "linear.bias": shape[:1]}
            names = list(shapes)[: 1 + config["bias"]]
            weights = {name: tiny_transformers.weight(name, shapes[name]) for name in names}
            save_file(weights, folder / path / "model.safetensors")
    return write_files(folder, files | ({"modules.json": listed} if modules else {}))


def ids_in_transformers(folder, texts, max_length=None):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    return tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    from sentence_transformers import SentenceTransformer

    found = {}
    with TemporaryDirectory() as root:
        for name, files in TOKENIZERS.items():
            found[name] = ids_in_transformers(write_files(Path(root, name), files), TEXTS, 20)
        for name, case in ENCODERS.items():
            model = SentenceTransformer(str(write_encoder(Path(root, name), *case)))
            found[name] = model.encode(SENTENCES).astype(float).round(6).tolist()
    lines = [f'"{name}": {json.dumps(rows, separators=(",", ":"))}' for name, rows in found.items()]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
