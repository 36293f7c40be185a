"""Leaving the optimisation of native functions to the entry that they end up in.

Numba optimises each function together with all that it calls, and makes machine code of it, at every level of
the call tree. That is most of the time that a machine's first run would spend compiling.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Part(JITCodeLibrary):
    """Code that is only ever linked into other code."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class PartCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.library, state.flags.no_compile = _Part(state.targetctx.codegen(), function.__qualname__), True
        result = super().compile_extra(function)
        # Callers find the code by an entry point, for which any built-in method of its own will do.
        key = object().__sizeof__
        state.targetctx.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)
