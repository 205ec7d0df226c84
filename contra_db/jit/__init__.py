"""Compilation with numba. All code that depends on numba's internals is in this package."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.core.ccallback import CFunc
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature
from numba.extending import register_jitable
from numpy.typing import NDArray

from contra_db.jit.cache import SourceCache
from contra_db.jit.pipeline import Pipeline
lazy from contra_db.concurrency import get_cancel_flag, raise_if_cancelled

type Compiled = Callable[..., Any]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_register_helper = partial(register_jitable, **_OPTIONS, pipeline_class=Pipeline)

# Decorates a helper that is inlined into each compiled caller. Called from Python, it runs uncompiled.
inline: Any = _register_helper(forceinline=True)

# The same without reference counting of arrays, for a helper in a hot loop. It must not allocate.
inline_no_refcount: Any = _register_helper(forceinline=True, _nrt=False)


class _Dispatcher(CPUDispatcher):
    @property
    def _numba_type_(self) -> Any:
        """Give compiled callers a version without a Python wrapper, which compiles faster."""
        return self.typingctx.resolve_value_type(self.py_func)


def compiled(function: Compiled) -> Any:
    """Compile `function` on its first call and cache the machine code on disk. Calls release the GIL."""
    _register_helper()(function)
    dispatcher: Any = _Dispatcher(
        function, targetoptions=_OPTIONS | {"nopython": True, "nogil": True}, pipeline_class=Pipeline
    )
    dispatcher._cache = SourceCache(function)
    return dispatcher


def compiled_for(*argument_types: types.Type) -> Callable[[Compiled], Any]:
    """Like `compiled`, but compile at once and only for `argument_types`."""

    def compile_function(function: Compiled) -> Any:
        dispatcher = compiled(function)
        dispatcher.compile(argument_types)
        dispatcher.disable_compile()
        return dispatcher

    return compile_function


def compile_c_function(function: Compiled, signature: Signature) -> CFunc:
    """Compile `function` for `call_address`. Its `address` is valid while the result is referenced."""
    callback: Any = CFunc(
        function, (signature.args, signature.return_type), {}, {"error_model": "numpy"}, Pipeline
    )
    callback._cache = SourceCache(function)
    callback.compile()
    return callback


def make_readonly_array_type(dtype: types.Type, ndim: int = 1) -> types.Array:
    """Return an argument type that accepts both writable arrays and the read-only ones of Arrow and Dask."""
    return types.Array(dtype, ndim, "C", readonly=True)


FLOATS = make_readonly_array_type(types.float64)
FLOAT_MATRIX = make_readonly_array_type(types.float64, 2)
INTS = make_readonly_array_type(types.int64)
CANCEL_FLAG = make_readonly_array_type(types.uint8)

type CancelFlag = NDArray[np.uint8]  # one element, which becomes 1 when the work is cancelled


def as_readonly[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """Return a read-only view. Numba compiles a function separately for writable and read-only arrays."""
    view = array.view()
    view.flags.writeable = False
    return view


def call_cancellable(function: Compiled, *arguments: object) -> Any:
    """Call a compiled function with this thread's cancel flag as its first argument."""
    result = function(np.frombuffer(get_cancel_flag(), np.uint8), *arguments)
    raise_if_cancelled()
    return result
