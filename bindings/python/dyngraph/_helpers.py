"""Calls that are made of the extension's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import ops
from ._core import Expr, Gradients, Graph, Model, Parameter
from ._types import NumericError


@contextmanager
def no_gradients(graph: Graph) -> Iterator[None]:
    """Within this, new nodes are constants and keep nothing for backward."""
    previous, graph.gradients = graph.gradients, False
    try:
        yield
    finally:
        graph.gradients = previous


def transfer(graph: Graph, x: Expr) -> Expr:
    """Computes `x`, of any graph on any device, and copies it into `graph` as a variable."""
    return ops.variable(graph, x.value(batched=True), batched=True)


def gradient_check(
    model: Model, build: Callable[[Graph], Expr], *, step: float = 1e-2, tolerance: float = 1e-2, samples: int = 0
) -> None:
    """Compares backward with central differences of the loss that `build` makes, and raises NumericError if
    |computed - measured| / (1 + |measured|) is above `tolerance`. Tries `samples` values of each parameter, or all.
    """
    graph = Graph(model.context)

    def loss() -> Expr:
        graph.clear()
        graph.seed(0)
        return build(graph)

    def slope(parameter: Parameter, index: int) -> float:
        original = parameter.value()
        losses = []
        try:
            for shift in step, -step:
                moved = original.copy()
                moved.flat[index] += shift
                parameter.set_value(moved)
                losses.append(float(loss().value().sum(dtype=float)))
        finally:
            parameter.set_value(original)
        return (losses[0] - losses[1]) / (2 * step)

    gradients = Gradients(model)
    loss().backward(gradients)
    for parameter in (parameter for parameter in model if not parameter.frozen):
        computed = gradients[parameter].ravel()
        for index in range(0, computed.size, -(-computed.size // samples) if samples else 1):
            measured = slope(parameter, index)
            if not abs(computed[index] - measured) <= tolerance * (1 + abs(measured)):
                raise NumericError(
                    f'parameter "{parameter.name}", value {index}: backward gives {computed[index]:g}, '
                    f"but differences give {measured:g}"
                )
