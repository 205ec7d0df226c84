"""One test for each private numba interface that contra_db.jit uses, to check a numba upgrade against."""

import gc

import numpy as np
import pytest
from numba import njit, types
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from contra_db.jit import (
    FLOATS,
    as_readonly,
    compile_c_function,
    compiled,
    compiled_for,
    inline,
    inline_no_refcount,
)
from contra_db.jit import cache as jit_cache
from contra_db.jit.simd_intrinsics import call_address, iota, reduce_sum
from tests.support.compilation import increment_value, make_increment

pytestmark = pytest.mark.usefixtures("cache_directory")


def test_dispatcher_cache_attribute_saves_and_loads_machine_code():
    """Covers `Dispatcher._cache` and `Cache._load_overload`."""
    first, second = make_increment(), make_increment()
    assert (first(1), second(1)) == (2, 2)
    assert (first.stats.cache_hits.total(), second.stats.cache_hits.total()) == (0, 1)


def test_cache_file_attribute_applies_the_source_hash(monkeypatch):
    """Covers `Cache._cache_file` and `Cache._impl.filename_base`."""
    make_increment()(1)
    monkeypatch.setattr(jit_cache, "_hash_sources", lambda source_file: "edited")
    dispatcher = make_increment()
    assert dispatcher(1) == 2
    assert not dispatcher.stats.cache_hits


def test_data_file_names_do_not_depend_on_compilation_order(cache_directory):
    """Covers `_data_name`, `_save_data`, `_save_index` and `_load_index` of `IndexDataCacheFile`."""
    make_increment()(1)
    (index_file,) = cache_directory.rglob("*.nbi")
    index_file.unlink()  # as for a concurrent process that read the index before the first save
    make_increment()(1.5)
    assert len(list(cache_directory.rglob("*.nbc"))) == 2
    make_increment()(1)
    assert len(list(cache_directory.rglob("*.nbc"))) == 2
    dispatcher = make_increment()
    assert (dispatcher(1), dispatcher(1.5), dispatcher.stats.cache_hits.total()) == (2, 2.5, 2)


def test_c_function_cache_attribute_saves_and_loads_machine_code():
    """Covers the `CFunc` constructor and `CFunc._cache`."""
    first, second = (compile_c_function(increment_value, types.float64(types.float64)) for _ in range(2))
    assert (first.cache_hits, second.cache_hits) == (0, 1)
    assert compiled(lambda address: call_address(address, (1.5,)))(second.address) == 2.5


def test_numba_type_override_compiles_callees_without_their_dispatcher():
    """Covers `Dispatcher._numba_type_`."""
    callee = make_increment()
    assert compiled(lambda value: callee(value))(1) == 2
    assert callee.signatures == []


def test_nrt_option_disables_the_runtime():
    """Covers the `_nrt` option: without the runtime there is neither reference counting nor allocation."""
    allocate = inline_no_refcount(lambda size: np.empty(size))
    with pytest.raises(NumbaError, match="NRT"):
        compiled(lambda size: allocate(size))(1)


def test_forceinline_option_leaves_no_call_and_no_c_wrapper_is_built():
    """Covers the `forceinline` and `no_cfunc_wrapper` options."""

    @inline
    def double_value(value):
        return 2 * value

    caller = compiled(lambda value: double_value(value))
    assert caller(2) == 4
    lines = caller.inspect_llvm(caller.signatures[0]).splitlines()
    assert not [line for line in lines if " call " in line and "double_value" in line]
    assert not [line for line in lines if "@cfunc." in line]


def test_readonly_signature_accepts_writable_arrays_without_recompiling():
    """Covers `Dispatcher.compile` and `disable_compile`. `distance` relies on the TypeError."""
    get_size = compiled_for(FLOATS)(lambda values: len(values))
    assert (get_size(np.zeros(2)), get_size(as_readonly(np.zeros(3))), len(get_size.signatures)) == (2, 3, 1)
    with pytest.raises(TypeError):
        get_size(np.zeros(4)[::2])


def test_primitive_model_holds_an_llvm_vector():
    """Covers `PrimitiveModel` with a vector type, and operators overloaded by `type_callable`."""
    assert compiled(lambda first: reduce_sum(min(iota(first) * 2, 10)))(1) == 2 + 4 + 6 + 8 + 4 * 10


def test_pipeline_emits_machine_code_for_the_kernel_alone(monkeypatch):
    """Covers `_library_class` of the code generator and the methods that `pipeline._Library` overrides."""
    codegen = cpu_target.target_context.codegen()
    make_increment()(1)  # numba's runtime is compiled on first use
    add_module, module_names = codegen._add_module, []
    monkeypatch.setattr(
        codegen, "_add_module", lambda module: module_names.append(module.name) or add_module(module)
    )
    callee = compiled(lambda value: value + 1)
    assert compiled(lambda value: callee(value))(1) == 2
    assert [name.rpartition(".")[2] for name in module_names] == ["<lambda>"]
    assert codegen._library_class is JITCodeLibrary
    assert gc.isenabled()


def test_pipeline_compiles_a_helper_once_for_callers_with_different_options():
    """Covers the flags on `ConfigStack`, which are part of the key of numba's cache of overloads."""
    callee = compiled(lambda value: value + 1)
    inlined_caller = inline(lambda value: callee(value))
    with event.install_recorder("numba:compile") as recorder:
        assert compiled(lambda value: callee(value) + inlined_caller(value))(1) == 4
    functions = [entry.data["dispatcher"].py_func for _, entry in recorder.buffer if entry.is_start]
    assert functions.count(callee.py_func) == 1


def test_other_compiled_code_can_reuse_the_overloads_that_a_kernel_compiled():
    def sum_zeros(size):
        return np.zeros(size, np.int16).sum()

    assert compiled(sum_zeros)(3) == njit(sum_zeros, error_model="numpy")(3) == 0
