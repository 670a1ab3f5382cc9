"""A Hugging Face `config.json`, as the keys of a [model] table."""

from __future__ import annotations

from typing import Any

from topologies.support.errors import InputError, quoted
from topologies.support.fields import Fields
from topologies.support.files import decode_json
from topologies.support.pasted import between, cleaned

_USUAL_SEQUENCE = 8192
_USUAL_TOKENS = 2**22  # in a batch
_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "d_model", "n_embed"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "key_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads"),
    "feedforward": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    "positions": ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"),
    "top_k": ("num_experts_per_tok", "experts_per_token", "moe_top_k"),
}
_DROPOUTS = ("resid_pdrop", "hidden_dropout", "dropout", "residual_dropout")
# The families whose feed-forward network has no gate, and those that tie their embeddings unless told not to.
_UNGATED = (
    *("gpt2", "gpt_neox", "gptj", "gpt_bigcode", "codegen", "opt", "bloom", "falcon", "mpt", "phi"),
    *("starcoder2", "nemotron", "persimmon"),
)
_TIED = ("gpt2", "gpt_bigcode", "opt", "bloom", "falcon", "mpt", "starcoder2", "gemma", "cohere")
_OTHER_MODELS = ("mamba", "ssm_", "state_size", "linear_attn", "linear_num_", "bert", "type_vocab_size")


class _Config:
    """A key may go by several names, and null stands for its default."""

    def __init__(self, record: dict[str, Any]) -> None:
        nested = (record.get(key) for key in ("text_config", "attn_config", "ffn_config"))
        for inner in nested:
            record = record | inner if isinstance(inner, dict) else record
        self.values = {key: value for key, value in record.items() if value is not None}
        self.fields = Fields(self.values, self.values)

    def whole(self, key: str, default: int | None = None) -> int:
        names = _NAMES.get(key, (key,))
        name = next((name for name in names if name in self.values), names[0])
        return self.fields.whole(name, default, zero=default is not None) or default or 0


def read_config(text: str) -> tuple[dict[str, Any], list[str]]:
    """The keys, with a usual `sequence` but no `batch`, and what was assumed for them."""
    text = cleaned(text)
    record = decode_json(between(text, max(text.find("{"), 0), "}"))
    if not isinstance(record, dict):
        raise InputError(f"{quoted(record)} is not a model's config.json")
    config = _Config(record)
    kind = config.fields.of(str, "model_type", "").lower()
    if config.values.get("is_encoder_decoder") or any(
        part in key for key in (kind, *config.values) for part in _OTHER_MODELS
    ):
        raise InputError(f"the model type {quoted(kind)} is not a decoder made of attention layers")
    layers, hidden, heads = map(config.whole, ("layers", "hidden", "heads"))
    head = config.whole("head_dim", max(1, hidden // heads))
    single = config.values.get("multi_query") and not config.values.get("new_decoder_architecture")
    keys: dict[str, Any] = {
        "layers": layers,
        "hidden": hidden,
        "heads": heads,
        "query_width": heads * head,
        "key_width": head * (1 if single else config.whole("key_heads", heads)),
        "feedforward": config.whole("feedforward", 4 * hidden),
        "gated": kind not in _UNGATED,
        "vocabulary": config.whole("vocab_size"),
        "tied": config.fields.of(bool, "tie_word_embeddings", kind.startswith(_TIED)),
        "dropout": any(config.values.get(key) for key in _DROPOUTS),
        "sequence": min(config.whole("positions", _USUAL_SEQUENCE), _USUAL_SEQUENCE),
    }
    keys |= _experts(config, keys)
    notes = [] if kind else ["the config names no model_type: its feed-forward layers are gated"]
    if "text_config" in record:
        notes.append("only the config's text model is counted")
    if config.values.get("sliding_window") and config.values.get("use_sliding_window", True):
        notes.append("attention spans the whole sequence, whatever the config's sliding_window")
    if "kv_lora_rank" in config.values:
        keys |= _latent_attention(config, keys)
    return keys, notes


def usual_batch(sequence: int) -> int:
    return max(1, _USUAL_TOKENS // sequence)


def _experts(config: _Config, keys: dict[str, Any]) -> dict[str, Any]:
    if (experts := config.whole("experts", 1)) == 1:
        return {}
    width = config.whole("moe_intermediate_size", keys["feedforward"])
    every = max(config.whole(key, 1) for key in ("decoder_sparse_step", "interleave_moe_layer_step"))
    dense = config.whole("first_k_dense_replace", 0) + len(config.fields.of(list, "mlp_only_layers", []))
    # Llama 4 gives its dense layers a width of their own, and has one shared expert.
    shared = config.whole("n_shared_experts", int("intermediate_size_mlp" in config.values)) * width
    return {
        "experts": experts,
        "top_k": config.whole("top_k"),
        "expert_layers": (keys["layers"] - dense) // every,
        "expert_feedforward": width,
        "shared_feedforward": config.whole("shared_expert_intermediate_size", shared),
        "feedforward": config.whole("intermediate_size_mlp", keys["feedforward"]),
    }


def _latent_attention(config: _Config, keys: dict[str, Any]) -> dict[str, Any]:
    """DeepSeek's attention has low-rank projections, so its widths do not give its parameters."""
    hidden, heads, layers = keys["hidden"], keys["heads"], keys["layers"]
    plain, rotary, value = map(config.whole, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    rank, queries = config.whole("q_lora_rank", 0), heads * (plain + rotary)
    attention = (rank * (hidden + queries) or hidden * queries) + hidden * (rotary + heads * value)
    attention += config.whole("kv_lora_rank") * (hidden + heads * (plain + value))
    sparse = keys.get("expert_layers", 0)
    widths = (layers - sparse) * keys["feedforward"]
    if sparse:
        widths += sparse * (keys["experts"] * keys["expert_feedforward"] + keys["shared_feedforward"])
    parameters = layers * attention + hidden * (3 * widths + (2 - keys["tied"]) * keys["vocabulary"])
    width = heads * (plain + rotary + value) // 2
    return {"query_width": width, "key_width": width, "parameters": parameters}
