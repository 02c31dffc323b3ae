"""Figures, and how they compare."""

import statistics
from dataclasses import dataclass, field

RATE = "GB/s"
MEMORY = "B/key"
UNITS_PER_SECOND = {"ms": 1e3, "us": 1e6}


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

    def speedup_over(self, other: "Result") -> float:
        return self.median / other.median if self.unit == RATE else other.median / self.median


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

    def judge(self, ours: Result, measured: dict[str, Result]) -> Verdict | None:
        if not set(self.labels) <= measured.keys():
            return None
        reached = min(ours.speedup_over(measured[label]) for label in self.labels)
        whom = "the fastest peer" if len(self.labels) > 2 else " and ".join(self.labels)
        goal = f"{self.times:.3g} x as fast as {whom}"
        return Verdict(goal, reached, reached >= self.times)


@dataclass(frozen=True)
class Under:
    limit: float
    label: str

    def judge(self, ours: Result, measured: dict[str, Result]) -> Verdict | None:
        if not (result := measured.get(self.label)):
            return None
        return Verdict(
            f"under {self.limit:g} {result.unit}", result.median, result.median < self.limit
        )


Goal = AsFastAs | Under


@dataclass(frozen=True)
class Comparison:
    """One row's results. Ratios and goals are those of the first, if that is ours."""

    name: str
    title: str
    results: list[Result]
    goals: tuple[Goal, ...]

    @property
    def measured(self) -> dict[str, Result]:
        return {result.label: result for result in self.results if result.warm}

    @property
    def ours(self) -> Result | None:
        first = self.results[0]
        return first if first.is_ours and first.warm else None

    def speedup_over(self, other: Result) -> float | None:
        ours = self.ours
        is_comparable = ours and other is not ours and other.warm and other.unit == ours.unit
        return ours.speedup_over(other) if ours and is_comparable else None

    def verdicts(self) -> list[Verdict]:
        if not (ours := self.ours):
            return []
        return [verdict for goal in self.goals if (verdict := goal.judge(ours, self.measured))]


def contender_of(label: str) -> str:
    return label.split()[0].rstrip(",").lower()
