"""Take some columns of a matrix in a PyTensor graph, without computing the others."""

from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor


def columns(matrix: TensorVariable, chosen: TensorVariable) -> TensorVariable:
    """``matrix[:, chosen]``, selecting ahead of sums, products and other selections.

    A matrix with one column stays as it is, to be broadcast.
    """
    node = matrix.owner
    if matrix.type.broadcastable[1]:
        return matrix
    op = None if node is None else node.op
    if isinstance(op, Elemwise):
        return op(*(columns(part, chosen) for part in node.inputs))
    if isinstance(getattr(op, "core_op", op), Dot):
        return node.inputs[0] @ node.inputs[1][:, chosen]
    if isinstance(op, AdvancedSubtensor) and op.idx_list == (slice(None), 0):
        return node.inputs[0][:, node.inputs[1][chosen]]
    return matrix[:, chosen]
