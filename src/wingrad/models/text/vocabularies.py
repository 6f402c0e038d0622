"""The parts of a tokenizer.json, in its format 1.0, for BERT's and RoBERTa's kinds of tokenizer."""

from __future__ import annotations

from typing import Any

from wingrad.errors import FileError

Json = dict[str, Any]

_LIKE_BERT = ("bert", "distilbert", "electra", "mobilebert", "squeezebert")
_SPECIAL_TOKENS = {
    "bert": {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"},
    "roberta": {
        "bos": "<s>",
        "eos": "</s>",
        "unk": "<unk>",
        "sep": "</s>",
        "pad": "<pad>",
        "cls": "<s>",
        "mask": "<mask>",
    },
}


def family_of(kind: str | None) -> str | None:
    """From a tokenizer's class, such as DistilBertTokenizerFast, or from a model's type."""
    if kind is None:
        return None
    name = kind.lower().removesuffix("fast").removesuffix("tokenizer")
    return "bert" if name in _LIKE_BERT else name


def word_pieces(lines: str) -> Json:
    """From a vocab.txt."""
    tokens = lines.removesuffix("\n").split("\n")
    vocabulary = {token: number for number, token in enumerate(tokens)}
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    return _bare({"type": "WordPiece", "vocab": vocabulary, **pieces}, decoder)


def byte_pairs(vocabulary: dict[str, int], merges: str) -> Json:
    """From a vocab.json and a merges.txt."""
    pairs = [line for line in merges.split("\n") if line and not line.startswith("#version")]
    return _bare({"type": "BPE", "vocab": vocabulary, "merges": pairs}, _byte_level(True))


def _bare(model: Json, decoder: Json) -> Json:
    return {"version": "1.0", "added_tokens": [], "decoder": decoder, "model": model}


def _byte_level(add_prefix_space: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True}


def configured(parts: Json, family: str | None, settings: Json, added: dict[int, Json]) -> Json:
    """`parts` as a tokenizer_config.json has them, with the `added` tokens by their numbers."""
    usual = {f"{role}_token": each for role, each in _SPECIAL_TOKENS.get(family or "", {}).items()}
    named = usual | {
        key: value
        for key, value in settings.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    parts = parts | {"added_tokens": _added_tokens(parts, named, settings, added)}
    is_bare = "post_processor" not in parts

    if family == "bert" and "max_input_chars_per_word" in parts["model"]:
        parts["model"]["unk_token"] = content_of(named["unk_token"])
        parts["pre_tokenizer"] = {"type": "BertPreTokenizer"}
        parts["normalizer"] = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        }
        if is_bare:
            parts["post_processor"] = {"type": "BertProcessing", **_ends(parts, named)}
    elif family == "roberta" and "merges" in parts["model"]:
        spacing = _byte_level(settings.get("add_prefix_space", False))
        parts |= {"normalizer": None, "pre_tokenizer": spacing}
        if is_bare:
            parts["post_processor"] = spacing | {"type": "RobertaProcessing", **_ends(parts, named)}
    if settings.get("split_special_tokens"):
        parts["added_tokens"] = [each for each in parts["added_tokens"] if not each["special"]]
    return parts


def _ends(parts: Json, named: Json) -> Json:
    vocabulary = parts["model"]["vocab"]
    ends = {role: content_of(named[f"{role}_token"]) for role in ("cls", "sep")}
    for token in (*ends.values(), content_of(named["unk_token"])):
        if token not in vocabulary:
            raise FileError(f"the vocabulary has no {token}; give a tokenizer.json")
    return {role: [token, vocabulary[token]] for role, token in ends.items()}


def _added_tokens(parts: Json, named: Json, settings: Json, added: dict[int, Json]) -> list[Json]:
    """Those that are found in a text before it is split. Every special token is one of them."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [*named.values(), *(extra.values() if isinstance(extra, dict) else extra)]
    tokens = {each["id"]: each for each in parts.get("added_tokens", ())} | added
    numbers = numbers_of(parts) | {each["content"]: number for number, each in tokens.items()}
    for token in special:
        number = numbers.setdefault(content_of(token), len(numbers))
        tokens.setdefault(number, token if isinstance(token, dict) else {"content": token})

    contents = set(map(content_of, special))
    complete = []
    for number, token in sorted(tokens.items()):
        is_special = token.get("special") or token["content"] in contents
        flags = {"single_word": False, "lstrip": False, "rstrip": False}
        flags["normalized"] = not is_special
        flags = {name: token.get(name, usual) for name, usual in flags.items()}
        complete.append({"id": number, "content": token["content"], **flags, "special": is_special})
    return complete


def content_of(token: Any) -> Any:
    """A special token is written as its text, or as an object with flags."""
    return token["content"] if isinstance(token, dict) else token


def numbers_of(parts: Json) -> dict[str, int]:
    vocabulary = parts["model"]["vocab"]
    if isinstance(vocabulary, list):  # a unigram model's pieces, each with its score
        vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
    return {**vocabulary, **{x["content"]: x["id"] for x in parts.get("added_tokens", ())}}


def add_lower_casing(parts: Json) -> bool:
    """Whether that changed anything."""
    normalizer = parts.get("normalizer")
    steps = normalizer.get("normalizers", [normalizer]) if normalizer else []
    if any(step["type"] == "Lowercase" or step.get("lowercase") for step in steps):
        return False
    parts["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *steps]}
    return True
