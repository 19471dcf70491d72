"""What each dimension of an operator's tensors stands for."""

from torch import Tensor

CLASSES = "classes"

#: A number is a dimension of the unreduced result. None is a dimension that each rank needs whole.
Axis = int | str | None

#: These compare every row with every other.
ACROSS_ROWS = ("batch_triplet_loss", "info_nce_loss")
SEGMENTATION = ("segmentation_sums", "dice_cross_entropy")
_WITH_CLASSES_SECOND = ("cross_entropy", "poly_loss")
_WITH_CLASS_WEIGHTS = (*_WITH_CLASSES_SECOND, "linear_cross_entropy")
_WITH_CLASSES_LAST = ("log_probs",)
_WITH_FEATURES_LAST = (
    *("triplet_margin_loss", "contrastive_loss", "distillation_loss"),
    *("linear_cross_entropy", "linear_log_probs"),
)
_ON_IMAGES = (
    *("centernet_loss", "centernet_box_loss", "centernet_targets", "centernet_decode"),
    *("heatmap_peaks", "indexed_l1_loss", *SEGMENTATION),
)


def _from_the_right(dims: int) -> list[Axis]:
    return list(range(-dims, 0))


def axes_of(operator: str, argument: str, tensor: Tensor) -> list[Axis]:
    """An operator that is not listed above is pointwise, and its arguments broadcast."""
    dims = tensor.dim()
    if operator in ACROSS_ROWS or argument == "normalizer":
        return [None] * dims
    if operator in SEGMENTATION and argument == "weight":
        return [None]
    if operator in _ON_IMAGES:
        return [0, *[None] * (dims - 1)]
    if argument == "linear_weight":
        return [CLASSES, None]
    if argument == "linear_bias" or (argument == "weight" and operator in _WITH_CLASS_WEIGHTS):
        return [CLASSES]
    rows = _from_the_right(dims - 1)
    if operator in _WITH_CLASSES_SECOND and tensor.is_floating_point():
        return [*rows[:1], CLASSES, *rows[1:]]
    if argument not in ("target", "mask"):
        if operator in _WITH_CLASSES_LAST:
            return [*rows, CLASSES]
        if operator in _WITH_FEATURES_LAST:
            return [*rows, None]
    return _from_the_right(dims)
