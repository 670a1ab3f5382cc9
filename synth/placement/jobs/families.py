"""The architectures whose Hugging Face configs can be read, by `model_type`.

A config does not say how many matrices a layer has, nor what an absent key means: its class in transformers
does. These entries follow transformers 5.27, and the tests hold them to the parameters that it counted.
"""

from typing import NamedTuple


class Family(NamedTuple):
    """What a class in transformers adds to a config. Where a default is None, the widths give the value."""

    key_heads: int | None = None  # the default of num_key_value_heads
    head_dim: int | None = None  # its default
    tied: bool = False  # the default of tie_word_embeddings
    gated: bool = True
    fourfold: bool = False  # the feed-forward width defaults to four times the hidden width
    position_table: bool = False  # positions have learned embeddings
    reads_head_dim: bool = True  # if not, a head's width always follows from the hidden width
    even_heads: bool = False  # the heads must divide the hidden width, whatever head_dim is
    latent: bool = False  # attention is multi-head latent attention
    expert_keys: tuple[str, ...] | None = None  # the keys that shape its experts, if it has any


_DENSE_FIRST = ("moe_intermediate_size", "n_shared_experts", "first_k_dense_replace")
_QWEN_EXPERTS = ("moe_intermediate_size",)
_ERNIE_EXPERTS = ("moe_intermediate_size", "n_shared_experts", "moe_layer_start_index")
_NEOX = Family(gated=False, reads_head_dim=False)
_GPT = _NEOX._replace(fourfold=True)

FAMILIES = {
    **dict.fromkeys(("granite", "hunyuan_v1_dense", "olmo", "olmo2", "olmo3", "phi3"), Family()),
    **dict.fromkeys(("apertus", "nanochat", "nemotron", "phi"), Family(gated=False)),
    **dict.fromkeys(("gpt_neox", "persimmon"), _NEOX),
    **dict.fromkeys(("arcee", "jais2"), Family(gated=False, even_heads=True)),
    **dict.fromkeys(("codegen", "gptj"), _GPT),
    **dict.fromkeys(("bloom", "falcon", "mpt"), _GPT._replace(tied=True)),
    **dict.fromkeys(("gpt2", "gpt_bigcode", "gpt_neo"), _GPT._replace(tied=True, position_table=True)),
    **dict.fromkeys(("cohere", "cohere2"), Family(tied=True)),
    **dict.fromkeys(("exaone4", "qwen2"), Family(32)),
    **dict.fromkeys(("gemma2", "gemma3_text", "vaultgemma"), Family(4, 256, tied=True, even_heads=True)),
    **dict.fromkeys(("glm", "glm4"), Family(2, 128)),
    **dict.fromkeys(("ministral", "mistral", "qwen2_vl", "qwen2_vl_text"), Family(8)),
    **dict.fromkeys(("qwen2_5_vl", "qwen2_5_vl_text"), Family(8)),
    **dict.fromkeys(("ministral3", "seed_oss"), Family(8, 128)),
    **dict.fromkeys(("qwen3", "qwen3_vl_text"), Family(32, 128)),
    "bitnet": Family(5),
    "cwm": Family(8, 128, even_heads=True),
    "ernie4_5": Family(2, 128, tied=True),
    "gemma": Family(16, 256, tied=True),
    "helium": Family(20, 128),
    "internlm3": Family(2, 128, even_heads=True),
    "llama": Family(even_heads=True),
    "minicpm3": Family(tied=True, latent=True),
    "nemotron-nas": Family(),  # not in transformers: its block_configs give each layer's widths
    "opt": _NEOX._replace(tied=True, position_table=True),
    "smollm3": Family(4, tied=True),
    "stablelm": Family(32, reads_head_dim=False),
    "starcoder2": Family(2, tied=True, gated=False),
    # With experts
    **dict.fromkeys(("flex_olmo", "granitemoe", "olmoe"), Family(expert_keys=())),
    **dict.fromkeys(("mixtral", "phimoe"), Family(8, expert_keys=())),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "kimi_k2"), Family(latent=True, expert_keys=_DENSE_FIRST)),
    "dbrx": Family(1, reads_head_dim=False, expert_keys=()),
    "dots1": Family(32, expert_keys=_DENSE_FIRST),
    "ernie4_5_moe": Family(4, tied=True, expert_keys=_ERNIE_EXPERTS),
    "exaone_moe": Family(32, expert_keys=_DENSE_FIRST),
    "glm4_moe": Family(8, expert_keys=_DENSE_FIRST),
    "glm4_moe_lite": Family(latent=True, expert_keys=(*_DENSE_FIRST[:2], "mlp_layer_types")),
    "gpt_oss": Family(8, 64, expert_keys=()),
    "granitemoeshared": Family(expert_keys=("shared_expert_intermediate_size",)),
    "llama4_text": Family(8, 128, expert_keys=("intermediate_size_mlp",)),
    "minimax_m2": Family(8, 128, expert_keys=()),
    "qwen2_moe": Family(16, expert_keys=(*_QWEN_EXPERTS, "shared_expert_intermediate_size")),
    "qwen3_moe": Family(4, expert_keys=_QWEN_EXPERTS),
    "solar_open": Family(8, 128, expert_keys=_DENSE_FIRST[:2]),
}
