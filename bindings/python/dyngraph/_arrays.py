"""The slow ways between NumPy or DLPack and the library's dense float32. Imported at first use, as NumPy is."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Expr, Parameter
from ._types import ShapeError

_MOST_DIMENSIONS = 9


def _check_meaning(values: object, depth: int = 0) -> None:
    if isinstance(values, Expr | Parameter):
        raise TypeError("expected numbers, not expressions or parameters; value() gives theirs, without a gradient")
    if isinstance(values, np.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; use its filled() or data")
    if isinstance(values, list | tuple):
        if depth == _MOST_DIMENSIONS:
            raise ShapeError(f"lists can be nested at most {_MOST_DIMENSIONS} deep")
        for item in values:
            if type(item) not in (float, int):
                _check_meaning(item, depth + 1)


def as_float32(values: Any) -> NDArray[np.float32]:
    """Any real numbers, in any order and with any strides. What would change their meaning is refused."""
    _check_meaning(values)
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
