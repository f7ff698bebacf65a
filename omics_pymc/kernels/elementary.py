"""Elementary functions that vectorise.

A call to the C library's ``exp`` or ``log`` keeps LLVM from vectorising the loop around it. These
versions are branch-free arithmetic, accurate to a few units in the last place, so a loop over
contiguous arrays runs several elements at a time.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy import special

from omics_pymc.kernels.jit import inline


def _reinterpret(source: Any, target: Any) -> Any:
    @intrinsic
    def cast(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return cast


_to_bits = _reinterpret(numba.float64, numba.int64)
_from_bits = _reinterpret(numba.int64, numba.float64)

_LOG_2_HIGH = 0.693145751953125  # few enough bits that its multiples are exact
_LOG_2_LOW = 1.4286068203094173e-06
_ROUND = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SMALLEST_NORMAL = float(np.finfo(float).tiny)

_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(10))


def _erfcx_series() -> tuple[float, ...]:
    """Interpolate ``(x + 4) erfcx(x)``, which is smooth in ``u = (x - 4) / (x + 4)``."""

    def scaled(u: Any) -> Any:
        x = 4 * (1 + u) / (1 - u)
        return (x + 4) * special.erfcx(x)

    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled, 20)).tolist())


_ERFCX_SERIES = _erfcx_series()


@intrinsic
def polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """In a kernel, ``polynomial(x, coefficients)`` for a tuple of floats, lowest power first.

    It is emitted without a loop, which would keep the caller's loop from vectorising, and in
    pairs of terms (Estrin's scheme), so that the multiplications overlap.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        power, packed = arguments
        terms = [builder.extract_value(packed, k) for k in range(len(coefficients))]
        fuse = ("contract",)
        while len(terms) > 1:
            pairs = [
                builder.fadd(low, builder.fmul(high, power, flags=fuse), flags=fuse)
                for low, high in zip(terms[::2], terms[1::2], strict=False)
            ]
            terms = pairs + terms[2 * len(pairs) :]
            power = builder.fmul(power, power)
        return terms[0]

    return numba.float64(numba.float64, coefficients), generate


@inline
def exp(x: float) -> float:
    """The exponential; 0 below -708 and infinite above 709."""
    shifted = x * (1 / math.log(2)) + _ROUND
    power = shifted - _ROUND
    remainder = x - power * _LOG_2_HIGH - power * _LOG_2_LOW
    value = polynomial(remainder, _EXP_SERIES) * _from_bits((_to_bits(shifted) + 1023) << 52)
    value = 0.0 if x < -708.0 else value
    return math.inf if x > 709.0 else value


@inline
def log(x: float) -> float:
    """The natural logarithm; a subnormal number counts as 0."""
    bits = _to_bits(x)
    power = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = _from_bits(bits - (power << 52))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    value = power * math.log(2) + ratio * polynomial(ratio * ratio, _ATANH_SERIES)
    value = -math.inf if x < _SMALLEST_NORMAL else value
    value = math.inf if x == math.inf else value
    return value if x >= 0.0 else math.nan


@inline
def log1p(x: float) -> float:
    """``log(1 + x)`` for finite ``x > -1``, accurate near 0."""
    rounded = 1.0 + x
    return log(rounded) + (x - (rounded - 1.0)) / rounded


@inline
def log_sum(x: float, y: float) -> tuple[float, float]:
    """``log(exp(x) + exp(y))``, and the share of the sum that `y` makes up."""
    ratio = exp(-abs(x - y)) if x != y else 1.0
    total = (x if x > y else y) + log(1.0 + ratio)
    return total, (ratio if x > y else 1.0) / (1.0 + ratio)


@inline
def erfcx(x: float) -> float:
    """``exp(x**2) * erfc(x)`` for ``x >= 0``."""
    inverse = 1.0 / (x + 4.0)
    return polynomial(1.0 - 8.0 * inverse, _ERFCX_SERIES) * inverse


@inline
def scaled_tail(z: float) -> float:
    """``P(Z > |z|) * exp(z**2 / 2)`` for a standard normal ``Z``."""
    return 0.5 * erfcx(abs(z) * math.sqrt(0.5))
