"""numba, made to compile in half the time, and to keep one cache whatever name the package is imported under.

By itself numba gives every function a wrapper for Python, optimises it and makes its machine code, and then does the
last two again inside each caller. Here only the loop that Python calls gets any of them.
"""

import gc
import hashlib
import io
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import caching, codegen, compiler, registry, serialize


class _DeferredLibrary(codegen.JITCodeLibrary):
    """Stays LLVM's IR, for callers to link, until someone asks for the address of one of its functions."""

    is_built = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        if not self.is_built and any(function.name == name for function in self._final_module.functions):
            self.is_built = True
            super()._optimize_final_module()
            super()._finalize_final_module()
        return super().get_pointer_to_function(name) if self.is_built else 0


class _Pipeline(compiler.Compiler):
    """numba's lock is held throughout, so no other thread's compiling sees these changes."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        generator = self.state.targetctx.codegen()
        set_env, address_of = generator.set_env, generator._engine.get_global_value_address
        changes = {
            "_library_class": _DeferredLibrary,
            "set_env": lambda name, env: address_of(name) and set_env(name, env),
        }
        with ExitStack() as stack:
            if gc.isenabled():  # it would walk all of torch's objects many times
                gc.disable()
                stack.callback(gc.enable)
            for name, value in changes.items():
                setattr(generator, name, value)
                stack.callback(delattr, generator, name)
            return super().compile_extra(function)


class _Cache(caching.FunctionCache):
    """A file for each signature, so processes that compile side by side share no index."""

    def _file(self, signature: Any, generator: Any) -> Path:
        key = repr((str(signature), generator.magic_tuple(), numba.__version__)).encode()
        return Path(self.cache_path, f"{self._impl.filename_base}.{hashlib.sha256(key).hexdigest()[:12]}.nbc")

    def _load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        return self._impl.rebuild(context, _Unpickler(io.BytesIO(stored)).load())

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        # Machine code that hands a named tuple to Python imports its class by name, so it would serve one name only.
        if self._impl.check_cachable(compiled) and not _holds_named_tuple(compiled.signature.return_type):
            path, stored = self._file(signature, compiled.codegen), io.BytesIO()
            _Pickler(stored, protocol=4).dump(self._impl.reduce(compiled))
            self._impl.locator.ensure_cache_path()
            temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
            temporary.write_bytes(stored.getvalue())
            os.replace(temporary, path)


def _holds_named_tuple(kind: Any) -> bool:
    return isinstance(kind, types.BaseTuple) and (
        isinstance(kind, types.BaseNamedTuple) or any(map(_holds_named_tuple, kind))
    )


class _Pickler(serialize.NumbaPickler):
    """Names this package's classes from its root, which is `models` in a script and `tercet.models` in a program."""

    def persistent_id(self, value: Any) -> tuple[str, str] | None:
        if isinstance(value, type) and value.__module__.startswith(f"{__package__}."):
            return value.__module__.removeprefix(__package__), value.__name__
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: tuple[str, str]) -> type:
        return getattr(sys.modules[__package__ + name[0]], name[1])


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        # Or each constant argument would be a type of its own. LLVM folds constants anyway.
        return super().get_call_template([*map(types.unliteral, arguments)], keywords)


class Loop(registry.CPUDispatcher):
    """A function that Python calls compiled and cached, and that other loops take in as IR."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        module, options = function.__module__, options | {"nopython": True, "no_cfunc_wrapper": True}
        function.__module__ = "builtins"  # a cache entry imports this, and reads nothing from it
        super().__init__(function, {}, options | {"nogil": True}, _Pipeline)
        self.__module__, self._callee = module, _Callee(function, {}, options | {"no_cpython_wrapper": True})
        with suppress(RuntimeError):  # a read-only install and no home folder: there is nowhere to keep it
            self._cache = _Cache(function)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    def __reduce__(self) -> str:
        return self.__name__
