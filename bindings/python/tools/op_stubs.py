"""Prints dyngraph/ops.pyi, from the table that the extension was built with. `make python-stubs` runs it."""

import inspect

import dyngraph

WIDTH = 120
HEADER = """\
# Written by `make python-stubs`, from src/op_table.h.
from collections.abc import Sequence

from ._core import Expr, Graph, Parameter, Pool, _Indices, _Operand, _Shape, _Values

def _describe() -> list[tuple[str, list[str], int]]: ..."""
TYPES = {
    "GRAPH": "Graph",
    "EXPR": "_Operand",
    "OPTIONAL_EXPR": "_Operand | None",
    "EXPRS": "Sequence[_Operand]",
    "PARAM": "Parameter",
    "POOL": "Pool",
    "INT": "int",
    "INT64": "int",
    "REAL": "float",
    "FLAG": "bool",
    "INDICES": "_Indices",
    "OPTIONAL_INDICES": "_Indices | None",
    "ARRAY": "_Values",
    "SHAPE": "_Shape",
    "BATCH": "int",
}


def declaration(name: str, kinds: list[str], results: int) -> str:
    """One op's stub, laid out as the formatter would."""
    signature = inspect.signature(getattr(dyngraph.ops, name))
    parameters = [
        f"{parameter.name}: {TYPES[kind]}" + ("" if parameter.default is parameter.empty else f" = {parameter.default}")
        for parameter, kind in zip(signature.parameters.values(), kinds, strict=True)
    ]
    tail = f") -> {'Expr' if results == 1 else 'tuple[Expr, Expr]'}: ..."
    joined = ", ".join(parameters)
    for layout in joined, f"\n    {joined}\n":
        text = f"def {name}({layout}{tail}"
        if max(map(len, text.splitlines())) <= WIDTH:
            return text
    return f"def {name}(\n" + "".join(f"    {parameter},\n" for parameter in parameters) + tail


def stub() -> str:
    ops = dyngraph.ops._describe()
    names = "".join(f'    "{name}",\n' for name in sorted(name for name, _, _ in ops))
    return "\n".join([HEADER, *(declaration(*op) for op in ops), f"\n__all__ = [\n{names}]\n"])


if __name__ == "__main__":
    print(stub(), end="")
