"""The results as the tables of docs/performance.md."""

from collections.abc import Iterator
from pathlib import Path

from peers.report import number
from peers.results import Comparison, Outcome, Result

PAGE, PICTURE = "performance.md", "performance.png"
BEGIN, END = "<!-- tools/compare --docs writes from here -->\n", "<!-- to here -->\n"


def _line(*cells: str) -> str:
    return "|" + "|".join(f" {cell} " if cell else " " for cell in cells) + "|"


def _typeset(text: str) -> str:
    text = text.replace(" x ", " \N{MULTIPLICATION SIGN} ")
    return "\N{MICRO SIGN}s" if text == "us" else text


def _which_is_faster(comparison: Comparison, result: Result) -> str:
    if not (speedup := comparison.speedup_over(result)):
        return ""
    ours, theirs = "tensorfs", result.label.split()[0].rstrip(",")
    if result.is_ours:
        ours, theirs = "the first row", "this row"
    factor = number(max(speedup, 1 / speedup))
    return f"{ours if speedup >= 1 else theirs}, {factor} \N{MULTIPLICATION SIGN}"


def _figures(comparison: Comparison, result: Result) -> list[str]:
    if result.failure:
        reason = result.failure.replace("`", "'").replace("|", "\\|")
        return [*[""] * 5, f"Did not run: `{reason}`"]
    cold = "" if result.cold is None else number(result.cold)
    warm = map(number, (result.median, min(result.warm), max(result.warm)))
    return [_typeset(result.unit), cold, *warm, _which_is_faster(comparison, result)]


def _results(outcomes: list[Outcome]) -> Iterator[str]:
    yield "| Case | TCP | Contender | Unit | Cold | Median | Min | Max | Which is faster |"
    yield "|---|---|---|---|--:|--:|--:|--:|---|"
    for outcome in outcomes:
        for comparison in outcome.comparisons:
            head = f"**{comparison.name}**", outcome.describe(comparison)
            for result in comparison.results:
                yield _line(*head, result.label, *_figures(comparison, result))
                head = "", ""


def _goals(outcomes: list[Outcome]) -> Iterator[str]:
    yield "| Case | Goal | Reached | Met |"
    yield "|---|---|---|---|"
    for outcome in outcomes:
        case = f"**{outcome.worse.name}**"
        for goal in outcome.worse.goals:
            judged = {each.congestion: each.judge(goal) for each in outcome.comparisons}
            verdicts = {name: verdict for name, verdict in judged.items() if verdict}
            if not verdicts:
                continue
            reached = ", ".join(
                number(verdict.reached) + (f" under {name.upper()}" if name else "")
                for name, verdict in verdicts.items()
            )
            is_met = all(verdict.is_met for verdict in verdicts.values())
            words = next(iter(verdicts.values())).goal
            yield _line(case, _typeset(words), reached, "yes" if is_met else "**no**")
            case = ""


def tables(notes: list[str], outcomes: list[Outcome]) -> str:
    return "\n".join([*notes, "", *_goals(outcomes), "", *_results(outcomes), ""])


def around_the_tables(folder: Path) -> tuple[str, str]:
    """The page's text before and after them."""
    before, begin, rest = (folder / PAGE).read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{folder / PAGE} lacks the lines {BEGIN.strip()} and {END.strip()}")
    return f"{before}{begin}\n", f"\n{end}{after}"
