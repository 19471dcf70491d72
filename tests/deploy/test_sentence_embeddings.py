"""The example that fine-tunes a sentence encoder."""

import pytest
from deployment import DEVICE, IN_CHECKOUT, numbers_in, run


@pytest.mark.slow
def test_a_few_steps_bring_sentences_on_one_topic_closer(tmp_path):
    command = f"python -m export_examples.finetune_sentence_embeddings --steps 4 --device {DEVICE}"
    before, *steps, after = numbers_in(run(command, tmp_path, **IN_CHECKOUT).stdout)
    assert len(steps) == 4
    assert 0 < after < 0.95 * before
