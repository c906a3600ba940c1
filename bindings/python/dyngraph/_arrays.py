"""The slow ways between NumPy or DLPack and the library's dense float32. Imported at first use, as NumPy is."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Expr, Parameter


def _holds_graph_objects(values: object, depth: int = 0) -> bool:
    if isinstance(values, list | tuple):
        nested = (Expr, Parameter, list, tuple)
        return depth < 16 and any(_holds_graph_objects(item, depth + 1) for item in values if type(item) in nested)
    return isinstance(values, Expr | Parameter)


def as_float32(values: Any) -> NDArray[np.float32]:
    """Any real numbers, in any order and with any strides. What would change their meaning is refused."""
    if _holds_graph_objects(values):
        raise TypeError("expected numbers, not expressions or parameters; value() gives theirs, without a gradient")
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled() or data")
    if not isinstance(values, np.ndarray) and hasattr(values, "__dlpack__"):
        values = np.from_dlpack(values)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected real numbers, not an array of {array.dtype}")
    try:
        with np.errstate(over="raise", under="ignore"):
            return np.array(array, dtype=np.float32, order="C")
    except FloatingPointError:
        raise OverflowError("a value is too large for float32") from None


def to_array(x: Expr, dtype: DTypeLike | None, copy: bool | None) -> NDArray[Any]:
    if copy is False:
        raise ValueError("an expression's value can only be copied")
    return np.asarray(x.value(), dtype=dtype)


def to_dlpack(x: Expr, options: dict[str, Any] | None) -> Any:
    options = options or {}
    if options.get("copy") is False:
        raise BufferError("an expression's value can only be copied")
    return x.value().__dlpack__(**options)
