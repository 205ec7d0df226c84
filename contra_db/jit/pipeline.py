"""A compiler pipeline that does the work for a helper once, as part of the kernel that calls it.

Numba's own pipeline optimizes every helper and emits its machine code, and then does both again for each
caller. It also compiles a helper anew for each distinct set of options among its callers.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.targetconfig import ConfigStack

_WRAPPER_PREFIXES = "_ZN7cpython", "cfunc."  # of the functions through which Python and C call compiled code
_CALLEE_FLAGS = {
    "release_gil": False,
    "forceinline": False,
    "no_compile": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


class _Library(JITCodeLibrary):
    """A library that stays LLVM IR, for linking into its callers, unless it has a wrapper to be called by."""

    _is_link_only = False

    @property
    def codegen(self) -> Any:
        """Numba stores a function's environment in a global of the machine code, which may not exist."""
        return SimpleNamespace(set_env=lambda *_: None) if self._is_link_only else self._codegen

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith(_WRAPPER_PREFIXES):
                pass_manager, pass_builder = self._codegen._function_pass_manager()
                pass_manager.run(function, pass_builder)

    def _optimize_final_module(self) -> None:
        names = (function.name for function in self._final_module.functions)
        self._is_link_only = not any(name.startswith(_WRAPPER_PREFIXES) for name in names)
        if not self._is_link_only:
            super()._optimize_final_module()

    def _finalize_final_module(self) -> None:
        if self._is_link_only:
            self._finalized = True
        else:
            super()._finalize_final_module()


class Pipeline(Compiler):
    """Its changes to shared state last for one compilation, during which numba holds its global lock."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        codegen = self.state.targetctx.codegen()
        library_class, is_gc_enabled = codegen._library_class, gc.isenabled()
        codegen._library_class = _Library
        gc.disable()  # compilation allocates many objects and little garbage
        try:
            return super().compile_extra(function)
        finally:
            codegen._library_class = library_class
            if is_gc_enabled:
                gc.enable()

    def define_pipelines(self) -> list[PassManager]:
        """Also reset the copy of the flags that callees inherit, and under which numba caches them."""
        for name, value in _CALLEE_FLAGS.items():
            setattr(ConfigStack().top(), name, value)
        return list(super().define_pipelines())
