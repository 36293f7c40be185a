"""Nested records as flat, named arrays, and back."""

from dataclasses import is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np


def flatten(name: str, record: Any) -> dict[str, np.ndarray]:
    """Named tuples and dataclasses add their fields' names, and plain tuples their indices. None adds nothing."""
    if _is_record(type(record)):
        parts = [(field, getattr(record, field)) for field in type(record).__annotations__]
    elif isinstance(record, tuple):
        parts = [(str(index), each) for index, each in enumerate(record)]
    else:
        return {} if record is None else {name: np.asarray(record)}
    return {key: array for part, value in parts for key, array in flatten(f"{name}.{part}", value).items()}


def unflatten(arrays: dict[str, np.ndarray], name: str, kind: Any) -> Any:
    """Undo `flatten`, guided by the type annotations."""
    below = [key for key in arrays if f"{key}.".startswith(f"{name}.")]
    branches = {key.rsplit(".", depth)[0] for key in below for depth in range(key.count(".") + 1)}

    def build(name: str, kind: Any) -> Any:
        if type(None) in get_args(kind):
            return build(name, get_args(kind)[0]) if name in branches else None
        if get_origin(kind) is tuple:
            count = next(index for index in range(len(arrays) + 1) if f"{name}.{index}" not in branches)
            return tuple(build(f"{name}.{index}", get_args(kind)[0]) for index in range(count))
        if _is_record(kind):
            return kind(
                **{field: build(f"{name}.{field}", hint) for field, hint in get_type_hints(kind).items()}
            )
        return kind(arrays[name]) if kind in (int, float, bool) else arrays[name].astype(np.float64)

    return build(name, kind)


def _is_record(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")
