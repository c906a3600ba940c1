"""Times one workload on every side, in interleaved rounds."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

from .jobs import Cost, Job
from .programs import Program
from .side import Side
from .workloads import Kind, Workload

OURS = "ours"
MEMORY_STEPS = 50
FEWEST_STEPS = 25  # so that the narrow first step does not flatter a search
TRIALS = 3


@dataclass(frozen=True)
class Machine:
    flops: float
    adam: float

    def least_seconds(self, cost: Cost) -> float:
        return cost.flops / self.flops + cost.updated / self.adam


@dataclass(frozen=True)
class Schedule:
    rounds: int
    seconds: float  # of a side's turn, on average


@dataclass(frozen=True)
class Result:
    workload: str
    unit: str
    ours: float
    peers: dict[str, float]
    styles: dict[str, str]
    ceiling_share: float | None
    memory_bytes: int | None


def measure_machine(ours: Program) -> Machine:
    with closing(Side(OURS, ours, ["machine"])) as side:
        side.pin()
        fields = side.read("flops", "adam")
    return Machine(fields["flops"], fields["adam"])


def warm_up(side: Side, seconds: float) -> int:
    """Runs ever longer requests, and returns a count that takes about that long."""
    side.request(0, 1)
    count = 1
    while (taken := side.request(count, count).seconds) < seconds / 2:
        count *= 2
    return max(1, round(count * seconds / taken))


def choose_style(side: Side, styles: list[str], seconds: float) -> float:
    """Warms a side up, leaves it in its fastest style, and returns the seconds that a unit then takes."""
    side.style = styles[0]
    count = warm_up(side, seconds)
    best = dict.fromkeys(styles, float("inf"))
    for _ in range(TRIALS if len(styles) > 1 else 1):
        for style in styles:
            side.style = style
            best[style] = min(best[style], side.request(0, count).seconds)
    side.style = min(best, key=best.__getitem__)
    return best[side.style] / count


def turn_counts(kind: Kind, unit_seconds: list[float], seconds: float) -> list[int]:
    if kind is not Kind.REPEATED:
        unit_seconds = [sum(unit_seconds) / len(unit_seconds)] * len(unit_seconds)
    least = FEWEST_STEPS if kind is Kind.SEARCH else 1
    return [max(least, round(seconds / taken)) for taken in unit_seconds]


def run_rounds(sides: list[Side], counts: list[int], job: Job, rounds: int) -> dict[str, list[tuple[Cost, float]]]:
    """Each side's turns, as work and seconds. The side that goes first changes with the round."""
    turns: dict[str, list[tuple[Cost, float]]] = {side.name: [] for side in sides}
    order = list(zip(sides, counts, strict=True))
    for number in range(1, rounds + 1):
        for side, count in order:
            first = number * count
            turns[side.name].append((job.cost(first, count), side.request(first, count).seconds))
        order.append(order.pop(0))
    return turns


def measure(workload: Workload, job: Job, programs: dict[str, Program], core: Machine | None, plan: Schedule) -> Result:
    """`programs` has ours first, then the peers that run this workload. On a GPU there is no `core` to keep to."""
    with ExitStack() as stack:
        arguments = [workload.name, *job.arguments]
        sides = [stack.enter_context(closing(Side(name, program, arguments))) for name, program in programs.items()]
        for side in sides:
            side.read()
            if core:
                side.pin()
        memory = sides[0].request(0, MEMORY_STEPS).peak_bytes if workload.kind is Kind.SEARCH else None
        paces = [choose_style(s, workload.styles.get(s.name, "").split(" "), plan.seconds / 4) for s in sides]
        turns = run_rounds(sides, turn_counts(workload.kind, paces, plan.seconds), job, plan.rounds)
    rates = {name: median(cost.amount / seconds for cost, seconds in taken) for name, taken in turns.items()}
    share = median(core.least_seconds(cost) / seconds for cost, seconds in turns[OURS]) if core else None
    styles = {side.name: side.style for side in sides[1:]}
    return Result(workload.name, f"{workload.unit}/s", rates.pop(OURS), rates, styles, share or None, memory)
