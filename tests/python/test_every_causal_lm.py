"""`fuse_lm_head` on each causal language model of transformers that trains at a tiny size."""

import copy

import pytest
import torch
from tiny_models import TINY, assert_same_step, batch, step
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from lossops.integrations.transformers import fuse_lm_head

pytestmark = pytest.mark.slow

REFUSED = {"dory", "prophetnet"}
#: Every family's names for its sizes, scales and caps. A config takes those that it has.
SETTINGS = TINY | {
    **dict.fromkeys(("num_hidden_layers", "num_layers", "decoder_layers", "encoder_layers"), 2),
    **dict.fromkeys(("decoder_attention_heads", "encoder_attention_heads", "num_heads"), 2),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk", "mamba_n_heads"), 2),
    **dict.fromkeys(("n_group", "topk_group", "n_groups", "mamba_n_groups"), 1),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size", "d_ff"), 32),
    **dict.fromkeys(("decoder_ffn_dim", "ffn_dim", "ffn_hidden_size", "mamba_d_head"), 32),
    **dict.fromkeys(("kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "v_head_dim"), 16),
    **dict.fromkeys(("qk_nope_head_dim", "rotary_dim", "mamba_d_state", "state_size"), 8),
    **dict.fromkeys(("mamba_chunk_size", "chunk_size"), 4),
    **dict.fromkeys(("final_logit_softcapping", "logits_soft_cap", "logits_scaling"), 2.0),
    **dict.fromkeys(("logit_scale", "lm_head_multiplier", "output_multiplier"), 0.5),
    "vocab_size_per_layer_input": TINY["vocab_size"],
    "output_router_logits": True,
    "is_decoder": True,
}
#: What some families need besides, to train at this size.
MORE = {
    "falcon_h1": {"mamba_d_ssm": 64},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4},
    "dots1": {"n_shared_experts": 1},
    # Reformer draws new seeds for its dropout, so that no two steps agree.
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"], "hidden_dropout_prob": 0.0}
    | {"local_attention_probs_dropout_prob": 0.0},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "n_mamba_heads": 2},
    "zaya": {"num_experts_per_tok": 1},
}


def shrunk(config):
    """The arguments that make a config tiny, with those of its parts."""
    fields = config.to_dict()
    names = {config.attribute_map.get(name, name): value for name, value in SETTINGS.items()}
    arguments = {name: value for name, value in names.items() if name in fields}
    for name in config.sub_configs:
        if (part := getattr(config, name, None)) is not None:
            arguments[name] = {"model_type": part.model_type, **shrunk(part)}
    return arguments


def build_any(family):
    config = AutoConfig.for_model(
        family, **shrunk(AutoConfig.for_model(family)) | MORE.get(family, {})
    )
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(copy.deepcopy(config)).num_parameters()
    if size > 50_000_000:
        raise MemoryError(f"it still has {size:,} parameters")
    return AutoModelForCausalLM.from_config(config).train()


@pytest.mark.parametrize("family", MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
def test_the_loss_is_the_stock_one_or_the_model_is_refused(family):
    try:
        stock = build_any(family)
        fused = copy.deepcopy(stock)
        assert step(copy.deepcopy(stock), batch())[0].isfinite()
    except Exception as error:
        pytest.skip(f"the stock model does not train at this size: {error!r:.100}")
    if family in REFUSED:
        with pytest.raises(ValueError, match=f"fuse_lm_head: .* but {type(stock).__name__} "):
            step(fuse_lm_head(fused), batch())
    else:
        assert_same_step(stock, fuse_lm_head(fused), batch())
