"""The kernels of every measure except Contra: one module per measure, which defines `KERNEL`.

Each kernel function is compiled separately as a C function, and the loops over many pairs call it by address.
Those loops are therefore compiled once for all measures, and numba can cache both sides.
"""

import threading
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from numba import types

from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import CancelFlag, compile_c_function, inline
from contra_db.jit.simd_intrinsics import call_address, get_pointer
from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, get_field
lazy from contra_db.measures.kernels.cats import KERNEL as CATS
lazy from contra_db.measures.kernels.corridor import KERNEL as CORRIDOR
lazy from contra_db.measures.kernels.dtw import KERNEL as DTW
lazy from contra_db.measures.kernels.edr import KERNEL as EDR
lazy from contra_db.measures.kernels.edwp import KERNEL as EDWP
lazy from contra_db.measures.kernels.erp import KERNEL as ERP
lazy from contra_db.measures.kernels.frechet import KERNEL as FRECHET
lazy from contra_db.measures.kernels.frechet_continuous import KERNEL as FRECHET_CONTINUOUS
lazy from contra_db.measures.kernels.hausdorff import KERNEL as HAUSDORFF
lazy from contra_db.measures.kernels.hausdorff_segment import KERNEL as HAUSDORFF_SEGMENT
lazy from contra_db.measures.kernels.lcss import KERNEL as LCSS
lazy from contra_db.measures.kernels.sspd import KERNEL as SSPD

# The lambdas defer each import until that measure is used.
_KERNEL_LOADERS: dict[str, Callable[[], Kernel]] = {
    "cats": lambda: CATS,
    "corridor": lambda: CORRIDOR,
    "dtw": lambda: DTW,
    "edr": lambda: EDR,
    "edwp": lambda: EDWP,
    "erp": lambda: ERP,
    "frechet": lambda: FRECHET,
    "frechet_continuous": lambda: FRECHET_CONTINUOUS,
    "hausdorff": lambda: HAUSDORFF,
    "hausdorff_segment": lambda: HAUSDORFF_SEGMENT,
    "lcss": lambda: LCSS,
    "sspd": lambda: SSPD,
}


def get_kernel(name: str) -> Kernel:
    return _KERNEL_LOADERS[name]()


def _make_settings_type(spherical: types.Type, weighted: types.Type) -> types.Type:
    constants, cancel_flag = types.UniTuple(types.float64, 3), types.CPointer(types.uint8)
    return types.NamedTuple([spherical, weighted, constants, cancel_flag], KernelSettings)


_SETTINGS = _make_settings_type(types.boolean, types.boolean)
_ENVELOPE = types.CPointer(types.float32)
_TRACK = types.NamedTuple([types.CPointer(types.float64), *[types.int64] * 3], TrackView)

_compile_lock = threading.Lock()
_compile_once = cache(compile_c_function)  # also keeps the results referenced, so their addresses stay valid


def _get_address(function: Callable[..., float] | None, *argument_types: types.Type) -> int:
    """Return the address of the compiled `function` in this process, or 0 for None."""
    with _compile_lock:
        return (function and _compile_once(function, types.float64(*argument_types)).address) or 0


@lru_cache(256)
def get_distance_address(config: MeasureConfig) -> int:
    """The flags are compile-time constants here, which removes their branches from the inner loops."""
    settings = _make_settings_type(types.literal(not config.planar), types.literal(config.weighted))
    return _get_address(get_kernel(config.name).distance, _TRACK, _TRACK, settings, types.float64)


@lru_cache(256)
def get_bound_address(config: MeasureConfig) -> int:
    return _get_address(get_kernel(config.name).bound, _ENVELOPE, _ENVELOPE, _SETTINGS, types.float64)


@lru_cache(256)
def get_refined_bound_address(config: MeasureConfig) -> int:
    function = get_kernel(config.name).refined_bound
    return _get_address(function, _TRACK, _TRACK, _ENVELOPE, _ENVELOPE, _SETTINGS, types.float64)


def get_statistic_address(config: MeasureConfig) -> int:
    return _get_address(get_kernel(config.name).statistic, _TRACK, _SETTINGS)


def get_query_summary_address(config: MeasureConfig) -> int:
    return _get_address(get_kernel(config.name).write_query_summary, _TRACK, _ENVELOPE, _SETTINGS)


@lru_cache(256)
def pack_settings(config: MeasureConfig) -> Floats:
    """Return the array that `unpack_settings` converts to `KernelSettings` in compiled code."""
    constants = [*get_kernel(config.name).constants(config), 0, 0, 0][:3]
    return np.array([not config.planar, config.weighted, *constants], np.float64)


@inline
def unpack_settings(packed: Floats, cancel_flag: CancelFlag) -> KernelSettings:
    constants = packed[2], packed[3], packed[4]
    return KernelSettings(packed[0] != 0, packed[1] != 0, constants, get_pointer(cancel_flag))


@inline
def make_track_view(values: Floats, offsets: Ints, row: int) -> TrackView:
    return TrackView(get_pointer(values), values.shape[1], offsets[row], offsets[row + 1] - offsets[row])


@inline
def _is_ordered(a: TrackView, b: TrackView) -> bool:
    """Whether `a` <= `b` by point count, and then lexicographically by coordinates."""
    if a.size != b.size:
        return a.size < b.size
    for index in range(a.size):
        for axis in range(3):
            if get_field(a, axis, index) != get_field(b, axis, index):
                return get_field(a, axis, index) < get_field(b, axis, index)
    return True


@inline
def call_distance(address: int, a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    """Call a distance kernel with the pair in canonical order, so that every measure is exactly symmetric."""
    first, second = (a, b) if _is_ordered(a, b) else (b, a)
    return call_address(address, (first, second, settings, limit))
