"""A published tokenizer, which is spread over up to eight files, as one tokenizer.json.

transformers takes the vocabulary from tokenizer.json, but lets tokenizer_config.json overrule it on
case, added tokens and length. sentence-transformers overrules both. The result has the last word.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from wingrad.errors import ArgumentError, FileError
from wingrad.models.hub import Source, locate_optional
from wingrad.models.text import vocabularies
from wingrad.models.text.inputs import USUAL_LIMIT

Json = dict[str, Any]

_NO_LIMIT = 10**9  # transformers writes 1e30 for none
# These count their positions from past the padding token's number.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def read_tokenizer(source: Source, max_length: int | None = None) -> str:
    """The specification for `TextInputs`: a tokenizer.json, or that of a folder or a hub name."""
    if os.path.isfile(source):
        return _text(Path(source))
    parts, _ = _resolved(source, max_length)
    sentences = sentence_settings(source)
    if prompt := (sentences.get("prompts") or {}).get(sentences.get("default_prompt_name")):
        parts["prompt"] = prompt
    return json.dumps(parts, ensure_ascii=False)


def tokenizer_files(source: Source, max_length: int | None = None) -> dict[str, str]:
    """The files from which we and transformers get the same tokens, at most `max_length`."""
    parts, settings = _resolved(source, max_length)
    return {
        "tokenizer.json": json.dumps(parts, ensure_ascii=False),
        "tokenizer_config.json": json.dumps(settings, ensure_ascii=False, indent=2) + "\n",
    }


def sentence_settings(source: Source) -> Json:
    """What sentence-transformers says of the whole model, such as its prompts."""
    return dict(optional_json(source, "config_sentence_transformers.json"))


def optional_json(source: Source, name: str) -> Any:
    """The content of a file that a model may lack, or else an empty dict."""
    if (text := _optional_text(source, name)) is None:
        return {}
    try:
        return json.loads(text)
    except ValueError as error:
        raise FileError(
            f"cannot read the {name} of {os.fspath(source)} as JSON: {error}; fetch the file again"
        ) from None


def _optional_text(source: Source, name: str) -> str | None:
    path = locate_optional(source, name)
    return None if path is None else _text(path)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {error}; fetch the file again") from None


def _resolved(source: Source, max_length: int | None) -> tuple[Json, Json]:
    """The content of a tokenizer.json, and of a tokenizer_config.json that agrees with it."""
    try:
        config = optional_json(source, "config.json")
        stated = optional_json(source, "tokenizer_config.json")
        sentences = optional_json(source, "sentence_bert_config.json")
        settings = {key: value for key, value in stated.items() if not key.endswith("_file")}
        if "added_tokens_decoder" not in settings:
            settings |= optional_json(source, "special_tokens_map.json")
        kind = settings.get("tokenizer_class") or config.get("tokenizer_class")
        family = vocabularies.family_of(kind or config.get("model_type"))
        parts = optional_json(source, "tokenizer.json")
        if stated or not parts:
            parts = _overruled(source, parts, family, settings)
        if sentences.get("do_lower_case") and vocabularies.add_lower_casing(parts):
            settings["tokenizer_class"] = "PreTrainedTokenizerFast"  # which obeys tokenizer.json

        usual = sentences.get("max_seq_length") or settings.get("model_max_length")
        settings["model_max_length"] = _length(source, config, usual, parts, max_length)
        _set_length(parts, settings, config)
    except (AttributeError, KeyError, TypeError) as error:
        raise FileError(
            f"the tokenizer of {os.fspath(source)} is damaged ({error!r}); fetch its files again"
        ) from None
    return parts, settings


def _overruled(source: Source, parts: Json, family: str | None, settings: Json) -> Json:
    if not parts:
        parts, family = _from_vocabulary(source, family, settings)
    if "added_tokens_decoder" in settings:
        added = {int(number): each for number, each in settings["added_tokens_decoder"].items()}
    else:
        listed = optional_json(source, "added_tokens.json")
        added = {number: {"content": content} for content, number in listed.items()}
        added |= {each["id"]: each for each in parts.get("added_tokens", ())}
    return vocabularies.configured(parts, family, settings, added)


def _from_vocabulary(source: Source, family: str | None, settings: Json) -> tuple[Json, str]:
    """Older models publish no tokenizer.json. Other families' vocabularies need their own code."""
    if family in (None, "bert") and (lines := _optional_text(source, "vocab.txt")):
        return vocabularies.word_pieces(lines), "bert"
    if family == "roberta" and (merges := _optional_text(source, "merges.txt")):
        return vocabularies.byte_pairs(optional_json(source, "vocab.json"), merges), family
    if family in (None, "bert", "roberta"):
        raise FileError(
            f"found no tokenizer.json or vocab.txt in {os.fspath(source)}; put the model's "
            "tokenizer there, or give an ONNX file a --tokenizer"
        )
    raise FileError(
        f"{os.fspath(source)} has no tokenizer.json, and its kind of tokenizer ({family}) cannot "
        "be built without one; AutoTokenizer.from_pretrained(...).save_pretrained(...) writes it"
    )


def _length(source: Source, config: Json, usual: Any, parts: Json, chosen: int | None) -> int:
    positions = config.get("max_position_embeddings") or _NO_LIMIT
    if config.get("model_type") in _OFFSET_POSITIONS and positions < _NO_LIMIT:
        positions -= config.get("pad_token_id", 1) + 1
    if chosen is None:
        limit = int(min(usual or _NO_LIMIT, positions))
        # A tokenizer.json's own is whatever its author last asked for, so it is the last resort.
        own: int = (parts.get("truncation") or {}).get("max_length", USUAL_LIMIT)
        return limit if 0 < limit < _NO_LIMIT else own
    if chosen > positions:
        raise ArgumentError(
            f"{os.fspath(source)} reads at most {positions} tokens, not {chosen}; "
            "choose a length up to that"
        )
    return chosen


def _set_length(parts: Json, settings: Json, config: Json) -> None:
    cutting, padding = parts.get("truncation") or {}, parts.get("padding") or {}
    side = settings.get("truncation_side") or cutting.get("direction", "right")
    parts["truncation"] = {
        "direction": side.capitalize(),
        "max_length": settings["model_max_length"],
        "strategy": "LongestFirst",
        "stride": 0,
    }
    numbers = vocabularies.numbers_of(parts)
    pad = vocabularies.content_of(settings.get("pad_token") or padding.get("pad_token"))
    pad_id = numbers.get(pad, config.get("pad_token_id") or 0)
    parts["padding"] = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": pad_id,
        "pad_type_id": 0,
        "pad_token": next((token for token, id_ in numbers.items() if id_ == pad_id), "[PAD]"),
    }
    settings["padding_side"] = "right"
    settings.pop("max_length", None)
