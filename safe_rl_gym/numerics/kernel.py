"""A CasADi graph as machine code, which native functions call by its address."""

from functools import cached_property
from typing import Any

import casadi as ca
from llvmlite import binding, ir

from safe_rl_gym.numerics.arrays import Symbolic
from safe_rl_gym.numerics.vector_code import VECTOR, translate


class Kernel:
    """Maps one column of inputs to one of outputs, in every lane at once. It is compiled on first use."""

    def __init__(self, function: ca.Function) -> None:
        self.function = function

    @classmethod
    def of(cls, inputs: list[Symbolic], outputs: list[Symbolic]) -> "Kernel":
        column = ca.densify(ca.vcat([ca.vec(ca.SX(each)) for each in outputs]))
        return cls(
            ca.Function("kernel", [ca.vcat([ca.vec(each) for each in inputs])], [column], {"cse": True})
        )

    @property
    def address(self) -> int:
        """Valid for as long as this object lives."""
        return int(self._engine.get_function_address("kernel"))

    @cached_property
    def _engine(self) -> binding.ExecutionEngine:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(
            cpu=binding.get_host_cpu_name(),
            features=binding.get_host_cpu_features().flatten(),
            opt=1,
            jit=True,
        )
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(self._module())), machine)
        engine.finalize_object()
        return engine

    def _module(self) -> ir.Module:
        module = ir.Module()
        kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [VECTOR.as_pointer()] * 2), "kernel")
        builder, (inputs, outputs) = ir.IRBuilder(kernel.append_basic_block()), kernel.args
        translate(
            self.function,
            builder,
            lambda entry: builder.load(builder.gep(inputs, [ir.IntType(64)(entry)]), align=8),
            lambda entry, value: builder.store(value, builder.gep(outputs, [ir.IntType(64)(entry)]), align=8),
        )
        builder.ret_void()
        return module

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.function,)
