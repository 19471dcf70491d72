"""What a row of the table holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import torch
from harness import calls


@dataclass(frozen=True)
class Bad:
    """A change to the operator's example that it must refuse, with `word` in the message."""

    what: str
    error: type
    word: str
    changes: dict


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    #: Plain PyTorch with the operator's signature. It is given float64.
    reference: Callable
    #: The arguments that set the result type, and whose gradients the kernels compute.
    predictions: tuple[str, ...]
    #: For each path through the kernels, (rows, width) -> a random float32 call of about that
    #: size. The first form is the plainest. Repeating the batch must leave the mean unchanged.
    forms: dict[str, Callable[[int, int], dict]]
    #: Small calls with the shapes and options that the forms lack.
    edge_cases: Callable[[], Iterable[dict]]
    bad_inputs: Callable[[], Iterable[Bad]]
    #: It rounds values to its first prediction's half type, which `exact` names as `rounded_to`.
    rounds: bool = False
    differentiable: bool = True
    #: False if it returns values for each row to build a loss from, and so has no module.
    is_loss: bool = True
    #: The operator's results -> what its module returns with default options.
    of_module: Callable = lambda results: results
    #: It is of the linear family, and so follows autocast and leaves sums to the BLAS.
    has_head: bool = False
    #: A call with any mix of types -> the nearest that the operator takes.
    accepted: Callable[[dict], dict] = lambda call: call
    #: False if a row's term depends on the other rows, so that batches cannot be joined.
    independent_rows: bool = True
    #: Its one pass keeps rows in shared memory, which takes more shapes to cover.
    keeps_rows: bool = False
    #: A GPU's multiprocessors -> calls that take paths there which the forms miss.
    extremes: Callable[[int], Iterable[dict]] | None = None
    #: The other arguments that get a gradient when they are floating.
    rare_gradients: tuple[str, ...] = ()
    #: Those among them that have kernels of their own.
    fused_targets: tuple[str, ...] = ()
    #: Call -> what the error of each output is relative to, if not the output itself. For a
    #: bool output, where float32 cannot tell its value.
    scale: Callable | None = None
    #: Call -> where float32 cannot tell the side of a kink; it broadcasts against each input.
    kinks: Callable | None = None
    #: Call, upstream gradients -> what each gradient's error is relative to, if not itself.
    gradient_scales: Callable | None = None
    #: One prediction's gradient is a difference of the others', so they share one scale.
    gradients_cancel: bool = False
    #: What a gradient's error is relative to if its terms cancel exactly, and so the reference
    #: holds nothing but its own rounding.
    cancelled_scale: float = 0.0
    #: Call -> the bytes that a step may take beside its gradients and 2 MB.
    spare_bytes: Callable[[dict], int] = lambda call: 0
    #: Call -> further bytes that backward alone may take.
    backward_bytes: Callable[[dict], int] = lambda call: 0
    #: Call -> the type of each floating output, if that is not the usual result type.
    output_dtypes: Callable[[dict], tuple] | None = None
    #: Argument of labels or indices -> a function from the call to the first value out of range.
    index_limits: dict[str, Callable[[dict], int]] = field(default_factory=dict)

    def __str__(self):
        return self.name

    def __call__(self, **call):
        return self.overload(**call)

    @property
    def overload(self):
        return getattr(torch.ops.lossops, self.name).default

    @property
    def arguments(self):
        return {argument.name: argument for argument in self.overload._schema.arguments}

    @property
    def takes_hint(self):
        return "expected_grad" in self.arguments

    def with_hints(self, call, upstream=1.0):
        """The call as it is, then with a right and a wrong `expected_grad` if one could apply."""
        applies = self.takes_hint and call.get("reduction") != "none"
        hints = (float(upstream), -3 * float(upstream)) if applies else ()
        return [call, *(call | {"expected_grad": hint} for hint in hints)]

    def exact(self, call):
        """The call for `reference` and for the other functions here that are given float64."""
        dtype = call[self.predictions[0]].dtype if self.rounds else torch.float64
        rounding = {"rounded_to": dtype} if dtype.itemsize == 2 else {}
        return calls.cast(call, torch.float64) | rounding

    def result_dtype(self, call):
        return widest(*(call[name] for name in self.predictions))

    def with_gradients(self, call):
        """The names of every argument of this call that can have a gradient."""
        names = (*self.predictions, *self.rare_gradients) if self.differentiable else ()
        present = calls.tensors(call)
        return tuple(n for n in names if n in present and present[n].is_floating_point())

    def fused_gradients(self, call):
        """The names of every argument of this call whose gradient a kernel can compute."""
        fused = (*self.predictions, *self.fused_targets)
        return tuple(name for name in self.with_gradients(call) if name in fused)

    def reduced(self, call, reduction):
        return call | {"reduction": reduction} if "reduction" in self.arguments else call

    def example(self, device="cpu", rows=6, width=5, form=None):
        return calls.move(self.forms[form or next(iter(self.forms))](rows, width), device)

    def samples(self, device="cpu"):
        """Every form and edge case, small, under every reduction."""
        plain = [form(6, 5) for form in self.forms.values()]
        for call in [*plain, *self.edge_cases()]:
            for reduction in calls.REDUCTIONS if "reduction" in self.arguments else [None]:
                yield calls.move(self.reduced(call, reduction), device)


def reduce(terms, reduction, divisor=None):
    if reduction == "none":
        return terms
    divisor = terms.numel() if divisor is None else divisor
    return terms.sum() / divisor if reduction == "mean" else terms.sum()


def near_zero(difference, scale):
    return (difference.abs() <= 1e-6 * scale) & scale.isfinite()


def signs(*shape, dtype=torch.float32):
    return (torch.randint(0, 2, shape) * 2 - 1).to(dtype)


def widest(*tensors):
    """The type of a result that depends on these."""
    return torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32
