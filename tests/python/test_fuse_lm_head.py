"""`fuse_lm_head` gives a model's own loss and gradients, or refuses by name."""

import copy
import gc
import inspect
import io
import warnings
import weakref
from functools import partial
from unittest import mock

import accelerate.hooks
import pytest
import torch
import torch.nn.functional as F
import transformers
from harness import processes
from harness.memory import usage
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from tiny_models import (
    VOCABULARY,
    assert_close,
    assert_same_step,
    batch,
    build,
    step,
    stock_and_fused,
)
from torch.utils.checkpoint import checkpoint

import lossops
from lossops.integrations.transformers import fuse_lm_head

EXPERTS = {"output_router_logits": True, "router_aux_loss_coef": 0.5, "num_experts_per_tok": 2}
FAMILIES = {
    "gpt2": {},
    "llama": {},
    "qwen3": {"tie_word_embeddings": True},
    "gemma2": {"final_logit_softcapping": 2.0},
    "gemma3_text": {},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0},
    "phi": {},
    "mixtral": {"num_local_experts": 4, **EXPERTS},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 16, **EXPERTS},
    "gpt_neox": {},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "bert": {"is_decoder": True},
    "trocr": {"decoder_ffn_dim": 32},
}


@pytest.fixture
def operator():
    with mock.patch("lossops.linear_cross_entropy", wraps=lossops.linear_cross_entropy) as spy:
        yield spy


def with_hook(model, hook):
    model.lm_head.register_forward_hook(lambda head, inputs, logits: hook(logits))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gets_its_own_loss_and_gradients(family, device):
    stock = build(family, device, **FAMILIES[family])
    if (bias := stock.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    assert_same_step(stock, fuse_lm_head(copy.deepcopy(stock)), batch(device))


def test_a_multimodal_model_gets_its_own_loss():
    vision = {"model_type": "clip_vision_model", "image_size": 4, "patch_size": 2}
    vision |= {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=build().config, vision_config=vision | {"num_hidden_layers": 2}
    )
    config.image_token_id = 1
    stock = transformers.LlavaForConditionalGeneration(config).train()
    inputs = batch() | {"pixel_values": torch.randn(3, 3, 4, 4)}
    inputs["input_ids"][:, :4] = 1
    assert_same_step(stock, fuse_lm_head(copy.deepcopy(stock)), inputs)


@pytest.mark.parametrize(
    "more",
    [
        {"num_items_in_batch": 40},
        {"num_items_in_batch": torch.tensor(40)},
        {"shift_labels": batch(seed=1)["labels"]},
        {"logits_to_keep": 4, "labels": batch()["labels"][:, -4:]},
        {"ignore_index": 5, "labels": batch()["labels"].clamp(min=5)},
    ],
    ids=lambda more: next(iter(more)),
)
def test_the_arguments_of_the_loss_are_followed(more):
    assert_same_step(*stock_and_fused(), batch() | more)


def test_labels_may_be_positional_and_the_output_a_tuple():
    stock, fused = stock_and_fused()
    arguments = inspect.signature(fused.forward).bind(**batch())
    arguments.apply_defaults()
    loss, logits = fused(*arguments.args, return_dict=False)
    torch.testing.assert_close(loss, stock(**batch()).loss)
    assert logits is None


def test_a_training_loss_may_be_taken_under_no_grad():
    with torch.no_grad():
        torch.testing.assert_close(*(model(**batch()).loss for model in stock_and_fused()))


def test_a_batch_with_no_labels_that_count_adds_nothing(device):
    inputs = batch(device) | {"num_items_in_batch": 7}
    inputs["labels"].fill_(-100)
    stock, fused = stock_and_fused("llama", device)
    torch.testing.assert_close(step(fused, inputs), step(stock, inputs), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1.0, "z_loss": 0.01, "chunk_size": 4},
        {"label_smoothing": 0.1, "weight": torch.linspace(1, 2, VOCABULARY)},
        {"logit_scale": 0.5, "softcap": 2.0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_reach_the_operator_and_a_second_call_replaces_them(options):
    stock, fused = stock_and_fused()
    inputs = batch()
    hidden = stock.model(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state
    operands = hidden[:, :-1], stock.lm_head.weight, inputs["labels"][:, 1:]
    expected = lossops.linear_cross_entropy(*operands, **options)
    torch.testing.assert_close(fuse_lm_head(fused, **options)(**inputs).loss, expected)
    assert_same_step(stock, fuse_lm_head(fused), inputs)


def test_the_option_ignore_index_is_ignored_beside_the_models_own():
    stock, inputs = build(), batch()
    expected = step(stock, inputs | {"labels": inputs["labels"].where(inputs["labels"] > 30, -100)})
    inputs["labels"][(inputs["labels"] <= 30) & (inputs["labels"] >= 0)] = 0
    assert_close(step(fuse_lm_head(build(), ignore_index=0), inputs), expected)


def test_ignored_positions_do_not_reach_the_head(operator):
    inputs = batch()
    fuse_lm_head(build())(**inputs)
    assert len(operator.call_args.args[0]) == (inputs["labels"][:, 1:] != -100).sum()
    torch.testing.assert_close(inputs, batch())


def test_a_step_never_holds_the_logits(device):
    model = fuse_lm_head(build("gemma2", device, vocab_size=8192), chunk_size=32)
    inputs = batch(device, length=256)
    step(model, inputs)
    logits_bytes = inputs["labels"].numel() * 8192 * 4
    assert usage(lambda: step(model, inputs), device).peak < logits_bytes / 2


def test_calls_that_want_logits_are_unchanged(operator):
    stock, fused = stock_and_fused()
    tokens = batch()["input_ids"]
    assert torch.equal(fused(tokens).logits, stock(tokens).logits)
    found, expected = (model.eval()(**batch()) for model in (fused, stock))
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)
    assert torch.equal(*(model.generate(tokens, max_new_tokens=3) for model in (fused, stock)))
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    operator.assert_not_called()


def test_save_pretrained_writes_the_same_files(tmp_path):
    files = []
    for name, model in zip(("stock", "fused"), stock_and_fused("gpt2"), strict=True):
        model.save_pretrained(tmp_path / name)
        files.append({x.name: x.read_bytes() for x in (tmp_path / name).iterdir()})
    assert files[0] == files[1]


def pickled(model):
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_copy_is_fused_and_trains_its_own_weights(duplicate):
    stock, fused = stock_and_fused()
    assert_same_step(stock, duplicate(fused), batch())
    assert all(x.grad is None for x in fused.parameters())


@pytest.fixture
def accelerator():
    """Its mixed precision wraps a model's `forward`, and its state is global."""
    reset = partial(accelerate.state.AcceleratorState._reset_state, reset_partial_state=True)
    reset()
    yield accelerate.Accelerator(cpu=True, mixed_precision="bf16")
    reset()


@pytest.mark.parametrize("fuse_first", [False, True])
def test_a_copy_of_a_prepared_model_trains_its_own_weights(fuse_first, accelerator):
    stock, prepare = accelerator.prepare(build()), accelerator.prepare
    fused = prepare(fuse_lm_head(build())) if fuse_first else fuse_lm_head(prepare(build()))
    assert inspect.signature(fused.forward) == inspect.signature(stock.forward)
    assert_same_step(stock, copy.deepcopy(fused), batch(), tolerance=2e-2)
    assert all(x.grad is None for x in fused.parameters())


def test_a_prepared_model_compiles_whole(accelerator):
    torch.compiler.reset()
    stock, fused = map(accelerator.prepare, stock_and_fused())
    compiled = torch.compile(fused, fullgraph=True, backend="eager")
    assert_same_step(stock, compiled, batch(), tolerance=2e-2)


def test_an_unwrapped_model_stays_fused(accelerator):
    model = accelerator.prepare(fuse_lm_head(build()))
    assert_same_step(build(), accelerator.unwrap_model(model, keep_fp32_wrapper=False), batch())


def test_a_model_that_loses_its_forward_warns_and_can_be_fused_again(accelerator):
    model = pickled(accelerator.prepare(fuse_lm_head(build())))
    with pytest.warns(UserWarning, match="no effect since the model's forward was replaced"):
        model(**batch())
    assert_same_step(build(), fuse_lm_head(model), batch())


def test_options_that_a_training_step_would_miss_give_a_warning():
    model, tokens = fuse_lm_head(build(), epsilon=1.0), batch()["input_ids"]
    with pytest.warns(UserWarning, match="no effect without labels"):
        model(tokens)
    with pytest.warns(UserWarning, match="no effect in evaluation mode"):
        model.eval()(**batch())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "fuse_lm_head")
        model(tokens)
        with torch.no_grad():
            model(**batch())
        model.train()(**batch())
        fuse_lm_head(model)(tokens)


def test_an_option_of_none_leaves_the_models_own():
    stock = build("gemma2", **FAMILIES["gemma2"])
    options = dict.fromkeys(("softcap", "logit_scale", "ignore_index", "weight"))
    assert_same_step(stock, fuse_lm_head(copy.deepcopy(stock), **options), batch())


def test_a_hook_may_print_the_logits(capsys):
    with_hook(fuse_lm_head(build()), print)(**batch())
    assert capsys.readouterr().out == f"DeferredLogits(shape=[3, 9, {VOCABULARY}])\n"


def test_the_head_may_be_replaced_afterwards():
    stock, fused = stock_and_fused()
    for model in (stock, fused):
        torch.manual_seed(0)
        model.resize_token_embeddings(80, mean_resizing=False)
    assert_same_step(stock, fused, batch())
    fused.lm_head = copy.deepcopy(fused.lm_head)
    assert_same_step(stock, fused, batch())


ADAPTERS = {
    "lora": LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False),
    "saved head": LoraConfig(task_type="CAUSAL_LM", modules_to_save=["lm_head"]),
    "prompt": PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
}


@pytest.mark.parametrize("fuse_first", [False, True])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_peft_may_come_before_or_after(adapter, fuse_first):
    def adapted(model):
        torch.manual_seed(0)
        return get_peft_model(model, copy.deepcopy(ADAPTERS[adapter]))

    fused = adapted(fuse_lm_head(build())) if fuse_first else fuse_lm_head(adapted(build()))
    assert_same_step(adapted(build()), fused, batch())


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_gradient_checkpointing(use_reentrant):
    stock, fused = stock_and_fused()
    fused.gradient_checkpointing_enable({"use_reentrant": use_reentrant})
    assert_same_step(stock, fused, batch())


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_within_the_rounding_of_the_stock_logits(autocast, device, operator):
    stock, fused = (x if autocast else x.bfloat16() for x in stock_and_fused("phi", device))
    for model in (stock, fused):
        model.forward = torch.autocast(device, torch.bfloat16, autocast)(model.forward)
    assert_same_step(stock, fused, batch(device), tolerance=2e-2)
    assert operator.call_args.args[0].dtype == torch.bfloat16


@pytest.mark.parametrize(
    "family, fullgraph, backend",
    [
        ("gemma2", True, "eager"),
        # GPT-2 logs a warning between its head and its loss, which breaks the graph.
        pytest.param("gpt2", False, "aot_eager", marks=pytest.mark.slow),
        pytest.param("mixtral", False, "aot_eager", marks=pytest.mark.slow),
        pytest.param("gemma2", True, "inductor", marks=pytest.mark.slow),
    ],
)
def test_compiled_steps_of_any_length(family, fullgraph, backend, device):
    torch.compiler.reset()
    stock, fused = stock_and_fused(family, device, **FAMILIES[family])
    if family == "mixtral":
        fused.set_experts_implementation("eager")  # The default compiles for bfloat16 alone.
    compiled = torch.compile(fused, fullgraph=fullgraph, backend=backend)
    for length in (9, 7):
        assert_same_step(stock, compiled, batch(device, length=length))


@pytest.mark.cuda
def test_a_step_can_be_captured():
    stock, fused = stock_and_fused("llama", "cuda")
    inputs, other = batch("cuda"), batch("cuda", seed=1)
    del inputs["attention_mask"], other["attention_mask"]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(fused, inputs)
    fused.zero_grad()
    with torch.cuda.graph(graph, stream=stream):
        loss = fused(**inputs).loss
        loss.backward()
    for name in inputs:
        inputs[name].copy_(other[name])
    graph.replay()
    assert_close((loss.detach(), [x.grad for x in fused.parameters()]), step(stock, other))


@pytest.mark.slow
def test_two_ranks_get_the_stock_gradients_however_the_model_is_spread(tmp_path):
    for results in processes.run_ranks("run_language_model_rank.py", 2, tmp_path):
        assert len(results) == 9
        for stock, fused in results.values():
            assert_close(fused, stock)


@pytest.mark.parametrize(
    "hook",
    [
        lambda z: 2 * z / 3,
        lambda z: torch.mul(z, 2).div(3).tanh() * 4,
        lambda z: z.flatten(0, 1).reshape(z.shape).to(z.device, torch.float64),
        lambda z: z[torch.tensor([2, 0, 1])][:, torch.arange(z.size(1)).flip(0), :].contiguous(),
        lambda z: z * 2 if isinstance(z, torch.Tensor) and z.requires_grad else z,
    ],
)
def test_a_hook_that_the_operator_can_follow_is_followed(hook):
    assert_same_step(*(with_hook(model, hook) for model in stock_and_fused()), batch())


def test_a_hook_like_fsdps_runs_and_keeps_no_operand_alive():
    operands, calls = [], []

    def hook(logits):
        operands.append(weakref.ref(logits.formula.hidden))
        logits.register_hook(lambda grad: calls.append(grad.shape))

    model = with_hook(fuse_lm_head(build()), hook)
    gc.disable()
    try:
        step(model, batch())
        assert operands[0]() is None
    finally:
        gc.enable()
    assert calls == [(3, 9, VOCABULARY)]


def test_the_hooks_of_a_device_map_run():
    stock, fused = stock_and_fused()
    for module in (fused.lm_head, fused):
        hook = accelerate.hooks.AlignDevicesHook("cpu", io_same_device=True)
        accelerate.hooks.add_hook_to_module(module, hook)
    assert_same_step(stock, fused, batch())


def test_hidden_states_that_are_overwritten_after_the_head_do_not_reach_the_loss():
    def overwrite(head, inputs, logits):
        inputs[0].data.zero_()

    stock, fused = stock_and_fused()
    fused.lm_head.register_forward_hook(overwrite)
    torch.testing.assert_close(fused(**batch()).loss, stock(**batch()).loss)


def test_a_soft_cap_lifts_a_bias_of_minus_infinity():
    stock, fused = (with_hook(model, torch.tanh) for model in stock_and_fused("phi"))
    for model in (stock, fused):
        model.lm_head.bias.data[:30] = -torch.inf
    assert_same_step(stock, fused, batch())


def test_a_loss_function_made_of_cross_entropy_is_followed():
    def loss_function(logits, labels, **_):
        flat, labels = logits[:, :-1, :][..., :60].flatten(0, 1), labels[:, 1:].flatten() % 60
        weight = torch.linspace(1, 2, 60)
        losses = F.cross_entropy(flat, labels, weight, reduction="none", label_smoothing=0.1)
        return losses.square().mean()

    stock, fused = stock_and_fused("phi")
    stock.loss_function = fused.loss_function = loss_function
    assert_same_step(stock, fused, batch())


def assert_refused(model, reason):
    name = type(model).__name__
    with pytest.raises(ValueError, match=f"fuse_lm_head: expected model .* but {name} .*{reason}"):
        step(fuse_lm_head(model), batch())
    assert model(batch()["input_ids"]).logits.isfinite().all()


@pytest.mark.parametrize(
    "reason, hook",
    [
        ("add", lambda z: z + 1),
        ("mul", lambda z: z * -1),
        ("mul", lambda z: z * torch.ones(VOCABULARY)),
        ("mul", lambda z: torch.ones(VOCABULARY) * z),
        ("mul_", lambda z: z.mul_(2)),
        ("div", lambda z: z.div(2, rounding_mode="floor")),
        ("div", lambda z: 1 / z),
        ("tanh", lambda z: z.tanh().tanh()),
        ("tanh", lambda z: torch.tanh(input=z)),
        ("to", lambda z: z.to(torch.int32).float()),
        ("reshape", lambda z: z.reshape(3, VOCABULARY, -1).reshape(z.shape)),
        ("getitem", lambda z: z[:, :, torch.arange(VOCABULARY).flip(0)]),
        ("cat", lambda z: torch.cat([z[:1], z[1:]])),
        ("no_grad", torch.no_grad()(lambda z: z * 2)),
        ("data", lambda z: z.data),
        ("norm", lambda z: (z.register_hook(lambda g: print(g.norm())), z)[1]),
        ("gradient", lambda z: (z.register_hook(lambda g: torch.zeros(g.shape)), z)[1]),
    ],
)
def test_any_other_use_of_the_logits_is_refused(reason, hook):
    assert_refused(with_hook(build(), hook), reason)


def test_a_second_term_on_the_logits_is_refused():
    settings = {"mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4}
    assert_refused(build("bamba", z_loss_coefficient=0.1, **settings), "logsumexp")


def test_a_loss_function_on_probabilities_is_refused():
    model = build()
    model.loss_function = lambda logits, **_: F.cross_entropy(logits[0], torch.rand(9, VOCABULARY))
    assert_refused(model, "cross_entropy")


def test_an_adapter_on_the_head_is_refused():
    model = build()
    get_peft_model(model, LoraConfig(target_modules=["lm_head"]))
    assert_refused(model, "adapter")


def test_a_head_that_is_not_f_linear_is_refused():
    class Quantized(torch.nn.Linear):
        def forward(self, input):
            return input @ (self.weight * 127).round().T / 127

    model = build()
    model.lm_head = Quantized(32, VOCABULARY)
    assert_refused(model, "no cross-entropy of `F.linear`")


def test_a_weight_of_a_tensor_subclass_is_refused():
    class Packed(torch.nn.Parameter):
        pass

    model = build()
    model.lm_head.weight = Packed(model.lm_head.weight.data)
    assert_refused(model, "Packed")


def test_a_checkpoint_of_the_head_is_followed_unless_it_is_reentrant():
    def checkpointed(use_reentrant):
        model = build()
        model.lm_head.forward = partial(
            checkpoint, model.lm_head.forward, use_reentrant=use_reentrant
        )
        return model

    assert_same_step(build(), fuse_lm_head(checkpointed(False)), batch())
    assert_refused(checkpointed(True), "reentrant checkpoint")


def test_a_backward_hook_on_the_head_is_refused():
    model = build()
    model.lm_head.register_full_backward_hook(lambda *_: None)
    assert_refused(model, "backward hook")


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="LlamaModel has no output embeddings"):
        fuse_lm_head(build().model)
    with pytest.raises(TypeError, match=r"fuse_lm_head: expected model .* but got str"):
        fuse_lm_head("gpt2")
    with pytest.raises(TypeError, match=r"fuse_lm_head: expected options .* but got reduction"):
        fuse_lm_head(build(), reduction="sum")
    with pytest.raises(TypeError, match=r"fuse_lm_head: .* ModuleList, which holds several"):
        fuse_lm_head(torch.nn.ModuleList([build(), build()]))
    with pytest.raises(TypeError, match=r"fuse_lm_head: expected weight .* but got list"):
        fuse_lm_head(build(), weight=[1.0] * VOCABULARY)
    with pytest.raises(ValueError, match=r"expected label_smoothing .* but got 2"):
        fuse_lm_head(build(), label_smoothing=2.0)
