"""The promised accuracy, written once."""

import torch

from harness import calls

RELATIVE = {torch.float32: 1e-5, torch.float64: 1e-9}


def assert_within(actual, expected, allowed, what, exempt=None):
    assert actual.shape == expected.shape, f"{what}: shape {actual.shape}, not {expected.shape}"
    good = ((actual.double() - expected).abs() <= allowed) & expected.isfinite()
    good |= (actual == expected.to(actual.dtype)) | (actual.isnan() & expected.isnan())
    if exempt is not None:
        good |= exempt
    if not good.all():
        wrong = (~good).nonzero()
        at = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{what}: {len(wrong)} of {good.numel()} wrong; at {at}, "
            f"{actual[at].item()!r} should be {expected[at].item()!r}"
        )


def largest(tensor):
    """Left on the device: with many test processes on one GPU, every wait for it is long."""
    return tensor.nan_to_num(0, 0, 0).abs().max() if tensor.numel() else tensor.new_zeros(())


def gradient_allowance(expected, dtype, result_dtype, scale):
    allowed = RELATIVE[result_dtype if dtype == torch.float64 else torch.float32] * scale
    if dtype.itemsize > 2:
        return allowed
    info = torch.finfo(dtype)
    return allowed + expected.abs().clamp(min=info.smallest_normal) * (info.eps / 2)


def assert_outputs(op, call, outputs, expected):
    scales = calls.as_tuple(op.scale(**op.exact(call))) if op.scale else expected
    dtypes = op.output_dtypes(call) if op.output_dtypes else [op.result_dtype(call)] * len(outputs)
    for output, value, scale, dtype in zip(outputs, expected, scales, dtypes, strict=True):
        if value.is_floating_point():
            assert output.dtype == dtype
            assert_within(output, value, RELATIVE[output.dtype] * scale.abs(), "output")
        else:
            torch.testing.assert_close(output.where(~scale, value) if op.scale else output, value)


def _feeds_a_non_finite_term(op, call, names):
    """For each named input, the elements that a NaN or infinite term of the loss depends on."""
    if not op.independent_rows:
        return {name: torch.ones_like(call[name], dtype=torch.bool) for name in names}
    feeds = {name: ~call[name].isfinite() for name in names}
    if "reduction" in op.arguments or not op.is_loss:
        # A NaN sent back from those terms reaches the elements that they depend on.
        terms = sum(calls.floating(op.reference(**op.reduced(call, "none"))))
        upstream = torch.zeros_like(terms).masked_fill(~terms.isfinite(), torch.nan)
        inputs = [call[name] for name in names]
        reached = torch.autograd.grad(terms, inputs, upstream, materialize_grads=True)
        feeds = {name: feeds[name] | x.isnan() for name, x in zip(names, reached, strict=True)}
    return feeds


def _product_error(op, call):
    """A head's gradients are long sums in the BLAS, whose two operands have the input's type."""
    dtype = call[op.predictions[0]].dtype
    if not op.has_head or dtype == torch.float64:
        return 0
    return 4e-5 if dtype == torch.float32 else torch.finfo(dtype).eps


def assert_gradients(op, call, gradients, expected, excused=None, scales=None):
    """`excused` holds masks, by name, of the elements that need not match."""
    kinks = op.kinks(**op.exact(call)) if op.kinks else None
    peaks = {name: largest(derivative) for name, derivative in (scales or expected).items()}
    for name, gradient in gradients.items():
        assert gradient.dtype == call[name].dtype
        together = op.predictions if op.gradients_cancel and name in op.predictions else [name]
        scale = torch.stack([peaks[other] for other in together]).max()
        scale = torch.where(scale < 1e-12 * op.cancelled_scale, op.cancelled_scale, scale)
        allowed = gradient_allowance(expected[name], gradient.dtype, op.result_dtype(call), scale)
        allowed = allowed + _product_error(op, call) * scale
        # Autograd through a reference gives 0 * inf where a finite loss has an infinite input.
        exempt = expected[name].isnan() & gradient.isfinite()
        if op.has_head:  # The order of a sum decides whether an infinite weight gives NaN.
            exempt |= expected[name].isnan() & gradient.isinf()
        if excused:
            exempt |= excused[name]
        if kinks is not None:
            exempt |= torch.broadcast_tensors(kinks, gradient)[0].sum_to_size(gradient.shape) > 0
        assert_within(gradient, expected[name], allowed, f"gradient of {name}", exempt)


def check(op, call, wanted=None, function=None, reference=None, hints=False):
    """Runs `function` (the operator) forward and backward against `reference` in float64.

    With `hints`, does so again with a right and a wrong `expected_grad`.

    The gradient of an infinite term may be NaN, and that of a NaN term has no right value.
    The gradients of all other terms are checked as usual.
    """
    wanted = op.predictions if wanted is None and op.differentiable else wanted or ()
    call, reference = op.accepted(call), reference or op.reference
    exact = op.exact(call)
    every = list(dict.fromkeys([*op.predictions, *wanted])) if wanted else []
    exact = calls.leaves(exact, every)
    expected = calls.as_tuple(reference(**exact))
    upstream = calls.random_upstream(expected)
    narrow = [x.to(op.result_dtype(call)) for x in calls.floating(upstream)]
    derivatives, scales, feeds = None, None, {}
    if wanted:
        inputs = [exact[name] for name in every]
        found = calls.gradients(expected, inputs, upstream, materialize_grads=True)
        derivatives = dict(zip(every, found, strict=True))
        scales = op.gradient_scales(exact, upstream) if op.gradient_scales else None
        if not all(x.isfinite().all() for x in expected):
            feeds = _feeds_a_non_finite_term(op, exact, wanted)
            is_nan = any(x.isnan().any() for x in expected)
    for tried in op.with_hints(call, upstream[0]) if hints and wanted else [call]:
        try:
            outputs, gradients = calls.step(function or op, tried, wanted, narrow)
            assert_outputs(op, call, outputs, [x.detach() for x in expected])
            if derivatives is not None:
                excused = {
                    name: x & (gradients[name].isnan() | is_nan) for name, x in feeds.items()
                }
                assert_gradients(op, call, gradients, derivatives, excused, scales)
        except Exception as error:
            cause = None if isinstance(error, AssertionError) else error
            where = f"{op}({calls.describe(tried)}), wanted {wanted}"
            raise AssertionError(f"{error}\n{where}") from cause


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
