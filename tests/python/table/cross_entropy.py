"""poly_loss's row with an epsilon of 0. That row reaches every variant of their kernels."""

from dataclasses import replace
from functools import partial

from table import poly_loss


def _without_epsilon(call):
    return {name: value for name, value in call.items() if name != "epsilon"}


ROW = replace(
    poly_loss.ROW,
    name="cross_entropy",
    reference=partial(poly_loss.reference, epsilon=0.0),
    scale=partial(poly_loss.scale, epsilon=0.0),
    forms={name: poly_loss.ROW.forms[name] for name in ("labels", "weighted_probabilities")},
    edge_cases=lambda: map(_without_epsilon, poly_loss.edge_cases()),
    keeps_rows=False,
    extremes=None,
)
