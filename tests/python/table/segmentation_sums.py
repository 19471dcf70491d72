from table import _segmentation
from table._row import Operator

ROW = Operator(
    name="segmentation_sums",
    reference=_segmentation.sums,
    forms={"plain": _segmentation.plain, "every_option": _segmentation.every_option()},
    edge_cases=_segmentation.edge_cases,
    bad_inputs=_segmentation.bad_inputs,
    is_loss=False,
    **_segmentation.FIELDS,
)
