"""A sync after a pause, beside the syncs that follow it at once.

The contenders of this row run at the same time, to share their pauses. Locks on two files keep any
of them from working while another is timed.
"""

import fcntl
import time
from dataclasses import replace

from peers.handoff import Link, produce, time_turns
from peers.trial import Times, Trial

PAUSES_MAX = 2
# The first of a round follows the pause. The first round has no pause, and only warms up.
ROUND = 3


def after_a_pause(label: str) -> str:
    return f"{label}, after a pause"


class _Rounds:
    """Plays the producer. The consumer only follows it."""

    def __init__(self, pause_s: float) -> None:
        self.pause_s = pause_s

    def __call__(self, link: Link, turn: int) -> float:
        trial = link.side.trial
        if turn == 0:
            self.unfinished = (trial.folder.parent / "unfinished").open("w")
            self.working = (trial.folder.parent / "working").open("w")
            fcntl.flock(self.unfinished, fcntl.LOCK_SH)
        if turn % ROUND == 0:
            fcntl.flock(self.working, fcntl.LOCK_UN)
            time.sleep(self.pause_s if turn else 0)
            fcntl.flock(self.working, fcntl.LOCK_EX)
        seconds = produce(link, turn)
        if turn == trial.turns[-1]:
            self._await_the_others()
        return seconds

    def _await_the_others(self) -> None:
        """Ending is work too, and would hand them memory that is still warm."""
        self.working.close()
        fcntl.flock(self.unfinished, fcntl.LOCK_UN)
        fcntl.flock(self.unfinished, fcntl.LOCK_EX)
        self.unfinished.close()


def time_pauses(label: str, kind: type[Link], pause_s: float, trial: Trial) -> dict[str, Times]:
    turns = ROUND * (1 + min(trial.runs, PAUSES_MAX))
    seconds = time_turns(kind, _Rounds(pause_s), replace(trial, runs=turns - 1))
    in_a_loop = [seconds[turn] for turn in range(ROUND, turns) if turn % ROUND]
    return {
        label: Times(None, in_a_loop),
        after_a_pause(label): Times(None, seconds[ROUND::ROUND]),
    }
