"""Figures, and how they compare."""

import statistics
from dataclasses import dataclass, field

RATE = "GB/s"
MEMORY = "B/key"
MIB = "MiB"
COPIES = "copies"
PERCENT = "%"
LINK_RATE = "Gbit/s"
GETS, PUTS = "gets/s", "puts/s"
POINTS = "points"
UNITS_PER_SECOND = {"ms": 1e3, "us": 1e6}
RATES = (RATE, GETS, PUTS)
SPEEDS = (*RATES, *UNITS_PER_SECOND)


@dataclass(frozen=True)
class Result:
    """A label's first word names the contender, and the rest says how it was used."""

    label: str
    unit: str
    cold: float | None = None
    warm: list[float] = field(default_factory=list)
    failure: str | None = None

    @property
    def is_ours(self) -> bool:
        return contender_of(self.label) == "tensorfs"

    @property
    def median(self) -> float:
        return statistics.median(self.warm)

    def speedup_over(self, other: "Result", is_cold: bool = False) -> float:
        ours, theirs = ((is_cold and each.cold) or each.median for each in (self, other))
        return ours / theirs if self.unit in RATES else theirs / ours


def _first_in(unit: str, measured: dict[str, Result]) -> Result:
    return next(result for result in measured.values() if result.unit == unit)


@dataclass(frozen=True)
class Verdict:
    goal: str
    reached: float
    is_met: bool


@dataclass(frozen=True)
class AsFastAs:
    """At least `times` as fast as the fastest of `labels`. Without all of them, no verdict."""

    times: float
    labels: tuple[str, ...]
    is_cold: bool = False

    def judge(self, measured: dict[str, Result]) -> Verdict | None:
        # A store that refuses every put has a rate of zero, to which there is no ratio.
        if not all(label in measured and measured[label].median for label in self.labels):
            return None
        ours = _first_in(measured[self.labels[0]].unit, measured)
        reached = min(ours.speedup_over(measured[label], self.is_cold) for label in self.labels)
        whom = "the fastest peer" if len(self.labels) > 2 else " and ".join(self.labels)
        goal = f"{self.times:.3g} x as fast as {whom}" + ", the first time" * self.is_cold
        return Verdict(goal, reached, reached >= self.times)


@dataclass(frozen=True)
class AtMost:
    """The median of `label`, in its own unit or as a multiple of the median of `base`."""

    limit: float
    label: str
    base: str | None = None

    def judge(self, measured: dict[str, Result]) -> Verdict | None:
        if not {self.label, self.base or self.label} <= measured.keys():
            return None
        reached, unit = measured[self.label].median, measured[self.label].unit
        if self.base:
            reached, unit = reached / measured[self.base].median, "x as long as without"
        goal = f"{self.label}: at most {self.limit:g} {unit}"
        return Verdict(goal, reached, reached <= self.limit)


Goal = AsFastAs | AtMost


@dataclass(frozen=True)
class Comparison:
    """One row's results. Ratios and goals are those of the first in each unit, if that is ours."""

    name: str
    title: str
    results: list[Result]
    goals: tuple[Goal, ...]
    congestion: str | None = None

    @property
    def measured(self) -> dict[str, Result]:
        return {result.label: result for result in self.results if result.warm}

    @property
    def ours(self) -> Result | None:
        first = self.results[0]
        return first if first.is_ours and first.warm else None

    def speedup_over(self, other: Result) -> float | None:
        if not (self.ours and other.warm and other.median and other.unit in SPEEDS):
            return None
        ours = _first_in(other.unit, self.measured)
        return None if other is ours else ours.speedup_over(other)

    def judge(self, goal: Goal) -> Verdict | None:
        return goal.judge(self.measured) if self.ours else None

    def verdicts(self) -> list[Verdict]:
        return [verdict for goal in self.goals if (verdict := self.judge(goal))]


@dataclass(frozen=True)
class Outcome:
    """One row under each congestion control."""

    comparisons: list[Comparison]

    @property
    def worse(self) -> Comparison:
        """For tensorfs: by the row's first goal, or without that goal's peer by its own median."""
        if failed := [each for each in self.comparisons if not each.ours]:
            return failed[0]
        first = self.comparisons[0]
        if len(self.comparisons) == 1:
            return first
        goal = next(iter(first.goals), None)
        by_goal = isinstance(goal, AsFastAs) and all(each.judge(goal) for each in self.comparisons)

        def lead(each: Comparison) -> float:
            if by_goal:
                return each.verdicts()[0].reached
            return each.results[0].speedup_over(first.results[0])

        return min(self.comparisons, key=lead)

    def describe(self, comparison: Comparison) -> str:
        is_worse = len(self.comparisons) > 1 and comparison.ours and comparison is self.worse
        return (comparison.congestion or "").upper() + (", the worse" if is_worse else "")


def contender_of(label: str) -> str:
    return label.split()[0].rstrip(",").lower()
