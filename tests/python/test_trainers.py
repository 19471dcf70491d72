"""The trainers of transformers and TRL follow their stock curves with lossops under them."""

import copy
import warnings
from pydoc_data.topics import topics
from unittest import mock

import pytest
import torch
import transformers
from harness import pages, processes
from tiny_models import VOCABULARY, batch, build, stock_and_fused
from tokenizers import Tokenizer, models, pre_tokenizers

import lossops
from lossops.integrations.transformers import fuse_lm_head

datasets = pytest.importorskip("datasets")

import trl  # noqa: E402
from trl.trainer import utils  # noqa: E402

from lossops.integrations.trl import fuse_log_probs  # noqa: E402

STEPS = 3
WORDS = ["<pad>", "<bos>", "<eos>", *(f"w{i}" for i in range(3, VOCABULARY))]


@pytest.fixture(autouse=True)
def _restore_trl(monkeypatch):
    monkeypatch.setattr(utils, "_ChunkedLogProbFunction", utils._ChunkedLogProbFunction)


@pytest.fixture
def settings(tmp_path):
    return {
        "output_dir": tmp_path,
        "max_steps": STEPS,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
    }


def spy_on(name):
    return mock.patch.object(lossops, name, wraps=getattr(lossops, name))


def assert_same_curves(found, expected, *metrics):
    for metric in ("loss", "grad_norm", *metrics):
        ours, theirs = ([x[metric] for x in t.state.log_history[:STEPS]] for t in (found, expected))
        assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-6), metric


def test_importing_lossops_imports_no_trainer():
    script = "import sys, lossops, lossops.integrations; print(*sys.modules)"
    imported = set(processes.python("-c", script).stdout.split())
    assert imported & {"lossops", "transformers", "trl", "peft", "accelerate"} == {"lossops"}


@pytest.mark.slow
def test_trainer_follows_its_curve_on_distilgpt2_with_padding_and_accumulation(settings):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.pad_token = tokenizer.eos_token
    words = topics["types"].split()
    rows = [tokenizer(" ".join(words[40 * i :][: 3 + 2 * i])) for i in range(12)]
    names = {
        "args": transformers.TrainingArguments(**settings),
        "data_collator": transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        "train_dataset": rows,
    }
    stock = transformers.Trainer(copy.deepcopy(model), **names)
    stock.train()
    with spy_on("linear_cross_entropy") as operator:
        page = pages.run(
            "trainers.md", "trainer", Trainer=transformers.Trainer, model=model, **names
        )
    assert operator.call_count == 2 * STEPS
    assert_same_curves(page["trainer"], stock)


def test_trainer_in_bfloat16_trains_fused_and_evaluates_with_logits(settings):
    def run(model):
        rows = [{name: x[i] for name, x in batch().items()} for i in range(3)]
        args = transformers.TrainingArguments(**settings | {"bf16": True})
        trainer = transformers.Trainer(model, args, train_dataset=rows)
        return trainer.train().training_loss, trainer.predict(rows).predictions

    with spy_on("linear_cross_entropy") as operator:
        (stock_loss, _), (loss, logits) = map(run, stock_and_fused())
    assert [x.args[0].dtype for x in operator.call_args_list] == [torch.bfloat16] * 2 * STEPS
    assert loss == pytest.approx(stock_loss, rel=2**-8)
    assert logits.shape == (3, 9, VOCABULARY)


def tokenizer():
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", bos_token="<bos>", eos_token="<eos>"
    )


def texts(*columns):
    def text(row, column):
        return " ".join(WORDS[3 + 4 * row + column :][: 2 + (row + column) % 4]) + " "

    rows = [{name: text(row, i) for i, name in enumerate(columns)} for row in range(12)]
    return datasets.Dataset.from_list(rows)


def sft(model, settings):
    data = texts("prompt", "completion")
    config = trl.SFTConfig(**settings)
    return trl.SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer())


def dpo(model, settings):
    data, config = texts("prompt", "chosen", "rejected"), trl.DPOConfig(**settings)
    reference = copy.deepcopy(model)
    return trl.DPOTrainer(
        model, reference, config, train_dataset=data, processing_class=tokenizer()
    )


def grpo(model, settings):
    def reward(completion_ids, **_):
        return [float(sum(ids)) for ids in completion_ids]

    config = trl.GRPOConfig(**settings, num_generations=2, max_completion_length=4, temperature=0.7)
    data = texts("prompt")
    return trl.GRPOTrainer(model, reward, config, train_dataset=data, processing_class=tokenizer())


def stock_and_fused_runs(make, settings, family, **config):
    """Both trainers after training, and how many times TRL's head and ours ran in the second."""
    settings = settings | {"learning_rate": 1e-3}
    stock = make(build(family, **config), settings)
    stock.train()
    fused, original = make(build(family, **config), settings), utils._ChunkedLogProbFunction
    theirs = mock.patch.object(original, "apply", wraps=original.apply)
    with theirs as their_head, spy_on("linear_log_probs") as our_head:
        pages.run("trainers.md", "trl", trainer=fused)
    return stock, fused, (their_head.call_count, our_head.call_count)


@pytest.mark.parametrize(
    "make, family, config, calls, metrics",
    [
        (sft, "gemma2", {"final_logit_softcapping": 2.0}, 2, ["mean_token_accuracy"]),
        (dpo, "cohere", {"logit_scale": 0.3}, 4, ["logits/chosen", "logps/rejected"]),
        (grpo, "phi", {}, 2, ["reward"]),
    ],
    ids=["SFT", "DPO", "GRPO"],
)
def test_a_trl_trainer_follows_its_curve(make, family, config, calls, metrics, settings):
    stock, fused, counts = stock_and_fused_runs(make, settings, family, **config)
    assert counts == (0, calls * STEPS)
    assert_same_curves(fused, stock, "entropy", *metrics)


def test_dpo_under_a_soft_cap_leaves_the_policy_to_trl_with_one_warning(settings):
    with pytest.warns(UserWarning, match="mean_logits under a soft cap") as caught:
        stock, fused, counts = stock_and_fused_runs(dpo, settings, "gemma2")
    assert sum("fuse_log_probs" in str(x.message) for x in caught) == 1
    assert counts == (2 * STEPS, 2 * STEPS)
    assert_same_curves(fused, stock, "logits/chosen")


@pytest.mark.parametrize(
    "change, reason",
    [
        ({}, None),
        ({"weight": torch.linspace(-1, 1, 88).view(11, 8).bfloat16()}, None),
        ({"outputs": ("log_sum_sq_probs",)}, "log_sum_sq_probs"),
        ({"support_ids": torch.arange(5).expand(5, 5)}, "support_ids"),
        ({"score_ids": torch.arange(2).expand(5, 2)}, "score_ids"),
        ({"logit_scale": 0.0}, "logit_scale"),
    ],
)
def test_the_hook_returns_what_trls_own_does(change, reason):
    call = {
        "hidden": torch.randn(5, 8),
        "weight": torch.randn(11, 8),
        "bias": torch.randn(11),
        "targets": torch.arange(5),
        "temperature": 0.7,
        "chunk_size": 4,
        "final_logit_softcapping": None,
        "logit_scale": 0.5,
        "outputs": ("entropy", "mean_logits", "is_top1"),
        "support_ids": None,
        "score_ids": None,
    } | change
    expected = utils._ChunkedLogProbFunction.apply(*call.values())
    fuse_log_probs()
    fuse_log_probs()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = utils._ChunkedLogProbFunction.apply(*call.values())
    torch.testing.assert_close(found, expected)
    assert [reason in str(x.message) for x in caught] == [True] * bool(reason)


def test_fuse_lm_head_says_that_trl_bypasses_it(settings):
    with pytest.warns(UserWarning, match="fuse_lm_head .* no effect under TRL"):
        sft(fuse_lm_head(build(), epsilon=1.0), settings | {"max_steps": 1}).train()


class OtherArguments(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, targets): ...


@pytest.mark.parametrize(
    "owner, name, value, message",
    [
        (trl, "__version__", "1.21.0", "expected TRL 1.20, but got 1.21.0"),
        (utils, "_ChunkedLogProbFunction", None, "it is missing"),
        (utils, "_ChunkedLogProbFunction", OtherArguments, r"it takes \['ctx', 'hidden'"),
    ],
)
def test_a_trl_whose_hook_may_have_changed_is_refused(owner, name, value, message, monkeypatch):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(RuntimeError, match=f"fuse_log_probs: .*{message}"):
        fuse_log_probs()
