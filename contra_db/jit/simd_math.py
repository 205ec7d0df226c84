"""Vector functions that the CPU has no instruction for. The error is at most 1e-13 unless stated."""

import math

import numpy as np

from contra_db.jit import inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import multiply_add, splat, split_exponent, sqrt, where
from contra_db.jit.simd_types import Lanes, Vectors


def _compute_asin_series(term_count: int) -> list[float]:
    """Return the Taylor coefficients of asin(x) / x as a series in x squared."""
    return [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(term_count)]


# Coefficients, highest power first. Chebyshev economization halves the terms that asin needs up to x = 1/2.
_LOG = tuple(2 / (2 * k + 1) for k in range(7, -1, -1))
_SMALL_ASIN = tuple(_compute_asin_series(4)[::-1])
_CHEBYSHEV = np.polynomial.Polynomial(_compute_asin_series(30)).convert([0, 0.25], np.polynomial.Chebyshev)
_ASIN = tuple(_CHEBYSHEV.truncate(12).convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())
_SMALL_SQUARE = 4e-4  # _SMALL_ASIN is accurate up to this x squared


@inline
def _evaluate_polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    """Apply Horner's rule to the odd and even powers in parallel, which halves the latency.

    The number of coefficients must be even.
    """
    odd, even, square = splat(coefficients[0]), splat(coefficients[1]), x * x
    for index in range(2, len(coefficients), 2):
        odd = multiply_add(odd, square, coefficients[index])
        even = multiply_add(even, square, coefficients[index + 1])
    return multiply_add(odd, x, even)


@inline
def log(x: Lanes) -> Lanes:
    mantissa, exponent = split_exponent(x)
    mantissa, exponent = where(mantissa > math.sqrt(2), (mantissa * 0.5, exponent + 1), (mantissa, exponent))
    ratio = (mantissa - 1) / (mantissa + 1)
    return multiply_add(exponent, math.log(2), ratio * _evaluate_polynomial(ratio * ratio, _LOG))


@inline
def log_lower_bound(x: Lanes) -> Lanes:
    """Underestimate log(x) by at most 0.013, in a quarter of the time of `log`."""
    mantissa, exponent = split_exponent(x)
    return multiply_add(mantissa - 1, multiply_add(2 - mantissa, 0.19, math.log(2)), exponent * math.log(2))


@inline
def asin(x: Lanes, square: Lanes) -> Lanes:
    """For `x` in [0, 1]. Passing its `square` lets the series start while `x` is still being computed."""
    result = x * _evaluate_polynomial(square, _SMALL_ASIN)
    if simd.reduce_any(square > _SMALL_SQUARE):
        is_large = x > 0.5  # then asin(x) = pi / 2 - 2 asin(sqrt((1 - x) / 2))
        reduced = where(is_large, max(0.5 - 0.5 * x, 0), square)
        angle = sqrt(reduced) * _evaluate_polynomial(reduced, _ASIN)
        result = where(square > _SMALL_SQUARE, where(is_large, math.pi / 2 - 2 * angle, angle), result)
    return result


@inline
def cross(a: Vectors, b: Vectors) -> Vectors:
    (ax, ay, az), (bx, by, bz) = simd.unpack_xyz(a), simd.unpack_xyz(b)
    return simd.pack_xyz(ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
