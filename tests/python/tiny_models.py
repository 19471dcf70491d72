"""Tiny random language models of transformers, their batches, and a step's results."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from lossops.integrations.transformers import fuse_lm_head

VOCABULARY = 67
#: The wide initialisation gives logits large enough for a wrong scale or soft cap to show.
TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
}


def build(family="llama", device="cpu", **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **TINY | settings)
    return AutoModelForCausalLM.from_config(config).to(device).train()


def stock_and_fused(*args, **settings):
    model = build(*args, **settings)
    return model, fuse_lm_head(copy.deepcopy(model))


def batch(device="cpu", seed=0, length=9):
    """Each sequence has a prompt whose labels are ignored, and the last is padded."""
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(3, VOCABULARY, (3, length), generator=generator)
    mask = torch.ones_like(tokens)
    mask[-1, -2:] = 0
    labels = tokens.masked_fill(mask == 0, -100)
    labels[:, : 2 + seed] = -100
    inputs = {"input_ids": tokens, "attention_mask": mask, "labels": labels}
    return {name: x.to(device) for name, x in inputs.items()}


def step(model, inputs):
    """The loss and the gradients, under one seed for dropout."""
    torch.manual_seed(0)
    model.zero_grad()
    loss = model(**inputs).loss
    loss.backward()
    return loss.detach(), [x.grad for x in model.parameters() if x.grad is not None]


def assert_close(found, expected, tolerance=5e-5):
    """Compares two results of `step`: the losses, and all the gradients together by norm."""
    torch.testing.assert_close(found[0], expected[0], rtol=tolerance, atol=0)
    ours, theirs = (torch.cat([x.flatten() for x in grads]) for _, grads in (found, expected))
    assert (ours - theirs).norm() < tolerance * theirs.norm()


def assert_same_step(stock, fused, inputs, tolerance=5e-5):
    assert_close(step(fused, inputs), step(stock, inputs), tolerance)
    assert fused(**inputs).logits is None
