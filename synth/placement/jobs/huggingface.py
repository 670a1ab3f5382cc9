"""A Hugging Face `config.json`, as the keys of a [model] table."""

from __future__ import annotations

from typing import Any

from synth.placement.jobs.families import FAMILIES, Family
from synth.placement.jobs.model import MAX_LAYERS, LatentAttention
from topologies.support.errors import InputError, located, quoted
from topologies.support.fields import Fields, require_whole
from topologies.support.files import decode_json
from topologies.support.pasted import between, cleaned

_USUAL_SEQUENCE = 8192
_USUAL_TOKENS = 2**22  # in a batch
_SYNONYMS = {
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "hidden_size": ("n_embd", "d_model", "n_embed"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "kv_n_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
    "num_local_experts": ("num_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("experts_per_token", "moe_top_k", "moe_k"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "shared_expert_intermediate_size": ("shared_intermediate_size",),
}
_NESTED = ("attn_type", "kv_n_heads", "ffn_hidden_size", "moe_num_experts", "moe_top_k")
_DROPOUTS = ("resid_pdrop", "hidden_dropout", "dropout", "residual_dropout")
_OWN_WIDTHS = "write its widths in a job file's [model] instead"


class _Config:
    """The keys of a config's text model under their usual names. Those that are null are in `nulls`."""

    def __init__(self, record: dict[str, Any]) -> None:
        if isinstance(record.get("text_config"), dict):
            record = record | record["text_config"]
        for part in map(record.get, ("attn_config", "ffn_config")):  # MPT and DBRX
            if isinstance(part, dict):
                record = record | {key: part[key] for key in _NESTED if key in part}
        self.nulls = {key for key, value in record.items() if value is None}
        self.values = {key: value for key, value in record.items() if value is not None}
        for key, synonyms in _SYNONYMS.items():
            if name := next((name for name in synonyms if name in self.values), None):
                self.values.setdefault(key, self.values[name])
        self.fields = Fields(self.values, self.values)

    def whole(self, key: str, default: int | None = None) -> int:
        return self.fields.whole(key, default)

    def count(self, key: str, default: int = 0) -> int:
        """The value of a key that may be 0."""
        return self.fields.whole(key, default, zero=True)


def read_config(text: str, layers: int | None = None) -> tuple[dict[str, Any], list[str]]:
    """The keys of [model], with a usual `sequence` but no `batch`, and sentences on what was assumed.

    `layers` takes the place of the config's number of layers. Raises `InputError` for an architecture
    that is not in `FAMILIES`.
    """
    text = cleaned(text)
    record = decode_json(between(text, max(text.find("{"), 0), "}"))
    if not isinstance(record, dict):
        raise InputError(f"{quoted(record)} is not a model's config.json")
    config = _Config(record)
    family = _family(config)
    layers = require_whole("layers", layers or config.whole("num_hidden_layers"), 1, MAX_LAYERS)
    hidden = config.whole("hidden_size")
    keys: dict[str, Any] = {
        "layers": layers,
        "hidden": hidden,
        "heads": config.whole("num_attention_heads"),
        "gated": family.gated,
        "vocabulary": config.whole("vocab_size"),
        "tied": config.fields.of(bool, "tie_word_embeddings", family.tied),
        "dropout": any(config.values.get(key) for key in _DROPOUTS),
        "sequence": min(config.whole("max_position_embeddings", _USUAL_SEQUENCE), _USUAL_SEQUENCE),
        "other_parameters": hidden * config.whole("max_position_embeddings") if family.position_table else 0,
    }
    keys |= _latent_attention(config) if family.latent else _attention(config, family)
    if "block_configs" in config.values:
        keys |= _blocks(config, keys)
    elif family.expert_keys is not None:
        keys |= _experts(config, family.expert_keys, layers)
    else:
        keys["feedforward"] = config.whole("intermediate_size", 4 * hidden if family.fourfold else None)
    notes = (
        ["only the config's text model is counted"] if {"text_config", "vision_config"} & {*record} else []
    )
    if config.values.get("sliding_window") and config.values.get("use_sliding_window", True):
        notes.append("attention spans the whole sequence, whatever the config's sliding_window")
    return keys, notes


def usual_batch(sequence: int) -> int:
    """The sequences in a batch of the usual number of tokens."""
    return max(1, _USUAL_TOKENS // sequence)


def _family(config: _Config) -> Family:
    """The config's architecture, unless it is unknown or a key makes it another."""
    values = config.values
    if "model_type" not in values:
        raise InputError(f"this names no model_type, as a model's config.json does; {_OWN_WIDTHS}")
    kind = config.fields.of(str, "model_type").lower()
    if (family := FAMILIES.get(kind)) is None:
        raise InputError(
            f"the architecture {quoted(kind)} is not known here, and a config does not say which matrices a"
            f" layer has; {_OWN_WIDTHS}"
        )
    usual = {
        "is_encoder_decoder": False,
        "add_cross_attention": False,
        "word_embed_proj_dim": values.get("hidden_size"),
        "expansion_ratio": 4,
        "attn_type": "multihead_attention",
        "moe_layer_freq": 1,
        **({} if family.latent else {"kv_lora_rank": 0}),
        **({"num_local_experts": 1} if family.expert_keys is None else {}),
    }
    for key, value in usual.items():
        if values.get(key, value) != value:
            raise InputError(f"{key} = {quoted(values[key])} is not known here for {kind}; {_OWN_WIDTHS}")
    return family


def _attention(config: _Config, family: Family) -> dict[str, Any]:
    hidden, heads, values = config.whole("hidden_size"), config.whole("num_attention_heads"), config.values
    by_default = family.head_dim and "head_dim" not in config.nulls
    has_head_dim = family.reads_head_dim and ("head_dim" in values or by_default)
    if hidden % heads and (family.even_heads or not has_head_dim):
        raise InputError(f"the {heads} attention heads do not divide the hidden width, {hidden}")
    head_dim = config.whole("head_dim", family.head_dim) if has_head_dim else hidden // heads
    if values["model_type"] not in ("falcon", "gpt_bigcode"):
        default = None if "num_key_value_heads" in config.nulls else family.key_heads
        key_heads = config.whole("num_key_value_heads", default or heads)
    elif values.get("new_decoder_architecture"):
        key_heads = config.whole("num_kv_heads", heads)
    else:
        key_heads = 1 if values.get("multi_query", True) else heads
    if heads % key_heads:
        raise InputError(f"the {key_heads} key heads do not divide the {heads} attention heads")
    return {"query_width": heads * head_dim, "key_width": key_heads * head_dim}


def _latent_attention(config: _Config) -> dict[str, Any]:
    config.whole("num_key_value_heads", 1)  # unused, but an error if it is 0
    query_rank = 0 if "q_lora_rank" in config.nulls else config.fields.whole("q_lora_rank", zero=True)
    widths = LatentAttention(query_rank, *map(config.whole, LatentAttention._fields[1:]))
    return {"latent_attention": widths._asdict()}


def _experts(config: _Config, needed: tuple[str, ...], layers: int) -> dict[str, Any]:
    """The feed-forward networks of a model with experts. The keys in `needed` have no default."""
    for key in needed:
        config.fields.get(key)
    experts, with_experts = config.fields.whole("num_local_experts"), _expert_layers(config, layers)
    width = config.whole(
        "moe_intermediate_size" if "moe_intermediate_size" in needed else "intermediate_size"
    )
    if "intermediate_size_mlp" in needed:  # Llama 4's dense layers are wider, and it has one shared expert
        dense_width, shared_width = config.whole("intermediate_size_mlp"), width
    else:
        dense_width = width if len(with_experts) == layers else config.whole("intermediate_size")
        shared_width = config.count(
            "shared_expert_intermediate_size", config.count("n_shared_experts") * width
        )
    if experts == 1 or not with_experts:
        widths = [width + shared_width if number in with_experts else dense_width for number in range(layers)]
        return {"feedforward": widths}
    return {
        "experts": experts,
        "top_k": config.whole("num_experts_per_tok"),
        "expert_layers": with_experts,
        "expert_feedforward": width,
        "shared_feedforward": shared_width,
        "feedforward": dense_width,
        "other_parameters": len(with_experts) * experts * config.whole("hidden_size"),  # the routers
    }


def _expert_layers(config: _Config, layers: int) -> list[int]:
    """The numbers of the layers that have experts."""
    fields = config.fields
    if "moe_layers" in config.values:
        return [number for number in range(layers) if number in fields.of(list, "moe_layers")]
    if "mlp_layer_types" in config.values:
        kinds = fields.of(list, "mlp_layer_types")
        return [number for number, kind in enumerate(_first(kinds, layers)) if kind == "sparse"]
    steps = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
    step = max(config.whole(key, 1) for key in steps)
    first = max(config.count("first_k_dense_replace"), config.count("moe_layer_start_index"))
    last = (
        layers if config.values.get("moe_layer_end_index", -1) == -1 else config.count("moe_layer_end_index")
    )
    dense = fields.of(list, "mlp_only_layers", [])
    return [
        number for number in range(step - 1, layers, step) if first <= number <= last and number not in dense
    ]


def _blocks(config: _Config, keys: dict[str, Any]) -> dict[str, Any]:
    """The widths of each layer of a model from NVIDIA's architecture search.

    A block may be absent, or be one square matrix. The widths are rounded as in Megatron-LM's
    heterogeneous_config.py.
    """
    hidden, key_widths, feedforwards, squares = keys["hidden"], [], [], 0
    for number, entry in enumerate(_first(config.fields.of(list, "block_configs"), keys["layers"])):
        with located(f"block_configs[{number}]"):
            blocks = Fields(entry, ("attention", "ffn"))
            attention, ffn = (_Config(_object(blocks, key)) for key in ("attention", "ffn"))
            key_width = feedforward = 0
            if _is_whole_block(attention):
                if keys["heads"] % (group := attention.whole("n_heads_in_group")):
                    raise InputError(f"n_heads_in_group = {group} does not divide the {keys['heads']} heads")
                key_width = keys["query_width"] // group
            if _is_whole_block(ffn):
                feedforward = -(-int(2 * ffn.fields.number("ffn_mult") * hidden / 3) // 256) * 256
        key_widths.append(key_width)
        feedforwards.append(feedforward)
        squares += sum(1 for block in (attention, ffn) if block.values.get("replace_with_linear"))
    return {"key_width": key_widths, "feedforward": feedforwards, "other_parameters": squares * hidden**2}


def _is_whole_block(block: _Config) -> bool:
    return not (block.values.get("no_op") or block.values.get("replace_with_linear"))


def _object(fields: Fields, key: str) -> dict[str, Any]:
    if not isinstance(value := fields.get(key), dict):
        raise InputError(f"{key}: {quoted(value)} must be an object")
    return value


def _first(by_layer: list[Any], layers: int) -> list[Any]:
    if len(by_layer) < layers:
        raise InputError(f"the config describes {len(by_layer)} layers one by one, not {layers}")
    return by_layer[:layers]
