"""Arithmetic on 3-vectors. They are tuples, which compiled code keeps in registers."""

import math

from contra_db.jit import inline

Vector = tuple[float, float, float]


@inline
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale_vector(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def add_scaled_vector(a: Vector, b: Vector, factor: float) -> Vector:
    """Return `a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def compute_squared_chord(a: Vector, b: Vector) -> float:
    offset = subtract_vectors(a, b)
    return dot(offset, offset)


@inline
def compute_chord(a: Vector, b: Vector) -> float:
    """Return the straight-line distance between two points."""
    return math.sqrt(compute_squared_chord(a, b))
