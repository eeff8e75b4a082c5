"""The shapes of the two pictures: the activity chart, and a memory's family tree."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...model.refs import Ref
from ...operations.history import Relative
from ...operations.stats import ActivityPeriod

#: One fact among a thousand messages should still be seen. In hundredths of the chart's height.
_THINNEST = 1.5


@dataclass(frozen=True, slots=True)
class Bar:
    period: ActivityPeriod
    #: Heights, out of 100. The memories are stacked on the messages.
    messages: float
    memories: float


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[Bar]
    top: int


def chart(periods: Sequence[ActivityPeriod]) -> Chart:
    highest = max(period.messages + period.memories for period in periods)
    steps = (step * 10**power for power in range(12) for step in (4, 6, 8, 10, 12, 16, 20, 30))
    top = next(step for step in steps if step >= highest)

    def height(count: int) -> float:
        return round(max(_THINNEST, 100 * count / top), 2) if count else 0

    return Chart([Bar(p, height(p.messages), height(p.memories)) for p in periods], top)


@dataclass(frozen=True, slots=True)
class Branch:
    relative: Relative
    further: list["Branch"]


def branches(root: Ref, relatives: Sequence[Relative]) -> list[Branch]:
    return [
        Branch(relative, branches(relative.version.ref, relatives))
        for relative in relatives
        if relative.of == root
    ]
