"""The example that fine-tunes a sentence encoder."""

import pytest
from deployment import DEVICE, IN_CHECKOUT, numbers_in, run


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--mining hard"])
def test_training_follows_the_curve_of_the_stock_loss(tmp_path, options):
    command = f"python -m export_examples.finetune_sentence_embeddings --steps 4 --device {DEVICE}"
    fused, stock = (
        numbers_in(run(f"{command} {options} {flag}", tmp_path, **IN_CHECKOUT).stdout)
        for flag in ("", "--stock")
    )
    before, *steps, after = fused
    assert len(steps) == 4
    assert 0 < after < 0.95 * before
    assert fused == pytest.approx(stock, abs=2e-3)
