"""Transforms under which awkward posteriors are nearer to normal."""

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable


class Asinh(Transform):
    """Samples ``asinh(x / knee)``, which is linear within the spike and logarithmic beyond it.

    One proposal then suits both. A ``Slide`` still moves such a variable on its own scale, where
    its ridges are straight.
    """

    name = "asinh"
    ndim_supp = 0

    def __init__(self, knee: float) -> None:
        self.knee = knee

    def forward(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        return pt.arcsinh(value / self.knee)

    def backward(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        growth = pt.exp(value)
        return self.knee / 2 * (growth - 1 / growth)  # sinh itself costs three times as much

    def log_jac_det(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        growth = pt.exp(value)
        return pt.log(self.knee / 2 * (growth + 1 / growth))


class ReciprocalSoftplus(Transform):
    """Samples ``v``, where ``1 / x = knee * softplus(v)``.

    That is logarithmic in ``1 / x`` below the knee, where the data cannot tell it from 0, and
    linear above, where their error is even.
    """

    name = "reciprocal"
    ndim_supp = 0

    def __init__(self, knee: float) -> None:
        self.knee = knee

    def forward(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        knees = 1 / (self.knee * value)
        return knees + pt.log1mexp(-knees)

    def backward(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        return 1 / (self.knee * pt.softplus(value))

    def log_jac_det(self, value: TensorVariable, *inputs: object) -> TensorVariable:
        return -pt.softplus(-value) - pt.log(self.knee * pt.softplus(value) ** 2)
