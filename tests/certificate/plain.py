"""The certificate's own source, run as plain Python, so that a term can be removed without compiling anything."""

import ast
import builtins
import ctypes
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import safe_rl_gym
from safe_rl_gym.numerics.native import Record
from safe_rl_gym.numerics.vector_code import LANES

ROOT = Path(safe_rl_gym.__file__).parent
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
ELSEWHERE = {
    **{name: f"plant.{name}" for name in ("flow", "model", "scene")},
    **{name: f"estimation.{name}" for name in ("joint_set", "updates", "steps")},
    **{name: f"numerics.{name}" for name in ("alarm", "qp")},
}
STAND_INS = {
    "numerics.native": SimpleNamespace(Record=Record, native=lambda f: f, entry=lambda f: f, call_back=None),
    "numerics.lanes": SimpleNamespace(
        Lanes=np.ndarray,
        at=lambda array, *index: array[index].copy(),
        spread=np.ones(LANES).__mul__,
        root=np.sqrt,
        larger=np.maximum,
        smaller=np.minimum,
        either=np.fmin,
        none_positive=lambda a: bool((a <= 0).all()),
        largest=np.maximum.reduce,
        run_kernel=lambda address, *arrays: KERNEL(int(address))(*(each.ctypes.data for each in arrays)),
    ),
}


class Plain:
    """Its attributes are the certificate's modules, and a few others. In `module`, `new` takes the place of `old`."""

    def __init__(self, module=None, old="", new=""):
        self._edit, self._modules = (module, old, new), dict(STAND_INS)

    def __getattr__(self, name):
        return self._load(ELSEWHERE.get(name, f"certificate.{name}"))

    def _load(self, name):
        if name not in self._modules:
            module, old, new = self._edit
            source = (ROOT / f"{name.replace('.', '/')}.py").read_text()
            if name.endswith(f".{module}"):
                if source.count(old) != 1:
                    raise LookupError(f"{old!r} occurs {source.count(old)} times in {name}")
                source = source.replace(old, new)
            names = {"__name__": __name__, "__builtins__": vars(builtins) | {"__import__": self._import}}
            exec(_compile(source, name), names)
            self._modules[name] = SimpleNamespace(**names)
        return self._modules[name]

    def _import(self, name, *arguments):
        short = name.removeprefix("safe_rl_gym.")
        if short == "certificate":
            return self
        if short in STAND_INS or short.startswith("certificate.") or short in ELSEWHERE.values():
            return self._load(short)
        return builtins.__import__(name, *arguments)


def unpack(records, index=0):
    """A record with its fields as attributes. The arrays are views, and the numbers are copies."""
    fields = {}
    for name in records.dtype.names:
        field = records[name]
        fields[name] = unpack(field, index) if field.dtype.names else field[index]
    return SimpleNamespace(**fields)


class _ByValue(ast.NodeTransformer):
    """Lanes are values, so `a += b` must not change an array that another name shares."""

    def visit_AugAssign(self, node):
        if not isinstance(node.target, ast.Name):
            return node
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.copy_location(ast.Assign([node.target], value), node)


@cache
def _compile(source, name):
    return compile(ast.fix_missing_locations(_ByValue().visit(ast.parse(source))), name, "exec")
