"""Indexing, as in NumPy, except that each list of indices selects along its own axis."""

import operator
from collections.abc import Iterator
from typing import Any

from . import ops
from ._core import Expr


def iterate(x: Expr) -> Iterator[Expr]:
    return (ops.pick(x, 0, i) for i in range(len(x)))


def _position(index: Any, size: int) -> int:
    if isinstance(index, bool):
        raise TypeError("an expression cannot be indexed by booleans")
    position = operator.index(index)
    if not -size <= position < size:
        raise IndexError(f"index {position} is outside an axis of size {size}")
    return position % size


def _take_slice(x: Expr, axis: int, index: slice) -> Expr:
    size = x.shape[axis]
    chosen = range(size)[index]
    if not chosen:
        raise IndexError(f"{index} selects nothing of an axis of size {size}, and no dimension can be 0")
    if chosen == range(size):
        return x
    if len(chosen) == 1 or chosen.step == 1:
        return ops.slice(x, axis, chosen[0], chosen[-1] + 1)
    if chosen.step > 0:
        return ops.slice_step(x, axis, chosen[0], chosen[-1] + 1, chosen.step)
    return ops.select(x, axis, chosen)


def _without_ellipsis(indices: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    ellipses = [i for i, index in enumerate(indices) if index is Ellipsis]
    used = sum(index is not None and index is not Ellipsis for index in indices)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > rank:
        raise IndexError(f"{used} indices for an expression of {rank} dimensions")
    if not ellipses:
        return indices
    return indices[: ellipses[0]] + (slice(None),) * (rank - used) + indices[ellipses[0] + 1 :]


def subscript(x: Expr, indices: Any) -> Expr:
    axis = 0
    for index in _without_ellipsis(indices if isinstance(indices, tuple) else (indices,), len(x.shape)):
        if index is None:
            x = ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        elif isinstance(index, slice):
            x = _take_slice(x, axis, index)
        elif isinstance(index, list | tuple | range) or getattr(index, "ndim", 0) > 0:
            x = ops.select(x, axis, [_position(item, x.shape[axis]) for item in index])
        else:
            x = ops.pick(x, axis, _position(index, x.shape[axis]))
            continue
        axis += 1
    return x
