"""The families of transformers, which are its model types, in shrunken configurations."""

import inspect
from functools import partial

import torch
import transformers
from subjects import MOST_PARAMETERS, Subject, parameter_count
from transformers.models.auto import modeling_auto

_TASKS = {
    "encoder": ["MASKED_LM"],
    "decoder": ["CAUSAL_LM"],
    "seq2seq": ["SEQ_TO_SEQ_CAUSAL_LM"],
    "vision": ["IMAGE_CLASSIFICATION", "SEMANTIC_SEGMENTATION"],
    "audio": ["AUDIO_CLASSIFICATION", "CTC", "SPEECH_SEQ_2_SEQ"],
}
_VOCABULARY = 320


def _each(value, names):
    return dict.fromkeys(names.split(), value)


_DEPTHS = _each(
    2,
    """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_blocks
    num_encoder_layers num_decoder_layers encoder_num_hidden_layers decoder_num_hidden_layers
    num_self_attends_per_block""",
)
_COUNTS = {
    **_each(_VOCABULARY, "vocab_size src_vocab_size tgt_vocab_size decoder_vocab_size"),
    **_each(_VOCABULARY, "vocab_size_per_layer_input entity_vocab_size"),
    **_each(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_each(2, "num_experts_per_tok moe_k moe_topk top_k_experts"),
    **_each(1, "n_group topk_group first_k_dense_replace"),
}
_WIDTHS = {
    **_each(64, "hidden_size d_model n_embd dim emb_dim embed_dim embedding_size embedding_dim"),
    **_each(64, "word_embed_proj_dim output_hidden_size lru_width d_latents"),
    **_each(96, "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner d_inner"),
    **_each(96, "ffn_hidden_size hidden_dim dff intermediate_size_mlp dense_intermediate_size"),
    **_each(32, "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    **_each(32, "expert_ffn_hidden_size q_lora_rank kv_lora_rank"),
    **_each(4, "num_attention_heads n_head n_heads num_heads"),
    **_each(4, "encoder_attention_heads decoder_attention_heads"),
    **_each(4, "encoder_num_attention_heads decoder_num_attention_heads"),
    **_each(4, "encoder_num_key_value_heads decoder_num_key_value_heads"),
    **_each(4, "num_key_value_heads num_kv_heads linear_num_key_heads linear_num_value_heads"),
    **_each(4, "mamba_n_heads mamba_num_heads n_mamba_heads"),
    **_each(16, "mamba_d_head mamba_head_dim mamba_d_state state_size ssm_state_size"),
    **_each(16, "chunk_size mamba_chunk_size linear_key_head_dim linear_value_head_dim"),
    **_each(1, "expand mamba_expand n_groups mamba_n_groups"),
    **_each(64, "mamba_d_ssm"),
    **_each(50, "max_source_positions"),
    **_each(64, "image_size"),
}
_HEADS = _each(16, "head_dim d_kv d_head kv_channels") | _each(8, "rotary_dim")
_BY_LAYER = "out_features", "out_indices", "stage_names", "per_layer_config"  # left to be derived


def _classes(kind):
    tables = (getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _TASKS[kind])
    return {family: name for table in [*tables][::-1] for family, name in table.items()}


def families(kind):
    return [*_classes(kind)]


def _shrunk(settings, limits):
    """A configuration's dictionary, and those within it, with no number above its limit."""
    layers = next((settings[name] for name in _DEPTHS if name in settings), None)
    small, shortens = {}, "num_layers" in limits
    for name, value in settings.items():
        if shortens and name in _BY_LAYER:
            continue
        if value is None and name in ("head_dim", "num_key_value_heads", "vocab_size"):
            value = limits.get(name)
        elif isinstance(value, dict):
            value = _shrunk(value, limits)
        elif type(value) is int and name.endswith(("token_id", "_index")):
            value = min(value, _VOCABULARY - 1)
        elif type(value) is int:
            value = min(value, limits.get(name, value))
        elif shortens and isinstance(value, list) and name in ("depths", "depth", "block_sizes"):
            value = [min(depth, 2) for depth in value]
        elif shortens and isinstance(value, list) and len(value) == layers:
            value = [value[0], next((each for each in value if each != value[0]), value[0])]
        small[name] = value
    heads, groups = (settings.get(f"num_{kind}_heads") for kind in ("attention", "key_value"))
    if "num_heads" in limits and type(groups) is type(heads) is int and groups < heads:
        small["num_key_value_heads"] = min(groups, 2)
    return small


def _text(config):
    def draw():
        mask = torch.ones(2, 12, dtype=torch.int64)
        mask[0, :3] = 0
        return {"input_ids": torch.randint(5, 30, (2, 12)), "attention_mask": mask}

    return [draw]


def _pixels(config):
    side = getattr(getattr(config, "vision_config", config), "image_size", 64)
    sides = side if isinstance(side, list | tuple) else (side, side)
    return [lambda: {"pixel_values": torch.randn(2, 3, *sides)}]


def _sound(config, name):
    """A waveform or a spectrogram, whose shape each family names in its own way."""
    encoder = getattr(config, "encoder_config", config)
    names = "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim"
    bands = next((getattr(encoder, each) for each in names if hasattr(encoder, each)), 80)
    shapes = (
        (2, 4000),
        (2, 100, bands),
        (2, bands, 100),
        (2, getattr(config, "max_length", 1), bands),
    )
    return [lambda shape=shape: {name: torch.randn(shape)} for shape in shapes]


def _attempt(kind, family, limits, choice):
    names = _classes(kind)[family]
    build = getattr(transformers, names if isinstance(names, str) else names[0])
    config = build.config_class.from_dict(_shrunk(build.config_class().to_dict(), limits))
    if (count := parameter_count(partial(build, config))) > MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")
    model = build(config)
    if kind == "audio":
        inputs = _sound(config, model.main_input_name)[choice]
    else:
        inputs = (_pixels if kind == "vision" else _text)(config)[choice]

    def draw():
        given = inputs()
        if config.is_encoder_decoder:
            given["decoder_input_ids"] = torch.randint(5, 30, (2, 6))
        taken = inspect.signature(model.forward).parameters
        return (), {name: value for name, value in given.items() if name in taken}

    generates = kind != "encoder" and model.can_generate()
    if generates and model.generation_config.bos_token_id is None:
        model.generation_config.bos_token_id = 1
    return Subject(build.__name__, model, draw, generates=generates)


def attempts(kind, family):
    """Some families tie their sizes together, so each attempt shrinks fewer of them."""
    shallow = _DEPTHS | _COUNTS
    for limits in (shallow | _WIDTHS | _HEADS, shallow | _WIDTHS, shallow, _COUNTS):
        for choice in range(4 if kind == "audio" else 1):
            yield partial(_attempt, kind, family, limits, choice)
