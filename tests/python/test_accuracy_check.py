"""The check that the other tests rely on sees a wrong gradient beside a loss that is not finite."""

import math

import pytest
import torch
from harness import calls
from harness.accuracy import check
from table import BY_NAME


@pytest.mark.parametrize("reduction", calls.REDUCTIONS)
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("error", [1e-3, math.nan])
@pytest.mark.parametrize("name", ["poly_loss", "contrastive_loss", "hinge_embedding_loss"])
def test_one_spoilt_row_excuses_no_other(name, error, value, reduction):
    op = BY_NAME[name]
    call, first = op.reduced(op.example(), reduction), op.predictions[0]
    call["target"].fill_(1)
    call[first][0, 0] = value
    assert not op(**call).isfinite().all()
    check(op, call)

    errors = torch.zeros_like(call[first])
    errors[5, 0] = error

    def wrong_in_the_last_row(**call):
        call[first].register_hook(lambda grad: grad + errors)
        return op(**call)

    with pytest.raises(AssertionError, match=rf"gradient of {first}: .* at \(5, 0\)"):
        check(op, call, function=wrong_in_the_last_row)
