"""Reading values back from the disk that they spilled to, and what fio reads from that disk."""

import json
import tempfile
from functools import partial
from pathlib import Path
from time import monotonic

import tensorfs
from peers.nodes import mount_of, one_node
from peers.programs import output_of
from peers.tensors import Tensors
from peers.trial import Times, Trial
from peers.with_tensorfs import STEP
from peers.workers import MeasurementError, run_together

# The values are so many times the pool, and are read in so many batches.
POOLS, BATCHES = 4, 16
FIO_BLOCK_MAX = 1 << 20


def _disk_bytes_read(pid: int) -> int:
    fields = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(fields["read_bytes"])


def _read_in_turn(trial: Trial, daemon: int) -> list[float]:
    """In the order of their puts, so that each turn begins with those that left the pool first."""
    fs, tensors = tensorfs.connect(mount_of(trial, 0)), Tensors(trial.layout, 0)
    named = list(zip(tensors.names, tensors.arrays, strict=True))
    size = len(named) // BATCHES
    batches = [dict(named[first : first + size]) for first in range(0, len(named), size)]
    tensors.fill(tensors.arrays)
    for batch in batches:
        fs.put_many(STEP, batch)
    seconds = []
    for _ in trial.turns:
        tensors.arena.fill(0)
        before, start = _disk_bytes_read(daemon), monotonic()
        for batch in batches:
            fs.get_many(STEP, out=batch)
        took_s = monotonic() - start
        tensors.check(tensors.arrays)
        # What was still in the pool takes time, and does not count towards the rate.
        share = min(1, (_disk_bytes_read(daemon) - before) / trial.layout.bytes)
        if share < 1 - 1 / POOLS:
            raise MeasurementError(f"only {share:.0%} of the bytes came from a disk")
        seconds.append(took_s / share)
    return seconds


def time_spilled_reads(trial: Trial) -> Times:
    size = trial.layout.bytes
    with tempfile.TemporaryDirectory(prefix="spill", dir=trial.disk) as folder:
        flags = f"--host-memory={size // POOLS}", f"--spill={folder}", f"--spill-size={2 * size}"
        with one_node(trial, *flags) as daemon:
            return trial.times(run_together(partial(_read_in_turn, trial, daemon))[0])


def time_fio(trial: Trial) -> Times:
    """Direct reads of as many bytes, with as many in flight as one batch has."""
    size = trial.layout.bytes
    block = min(size // len(trial.layout.shapes), FIO_BLOCK_MAX)
    with tempfile.TemporaryDirectory(prefix="fio", dir=trial.disk) as folder:
        command = ["fio", "--output-format=json", "--name=values", "--direct=1", f"--size={size}"]
        command += ["--ioengine=libaio", f"--bs={block}", f"--iodepth={size // BATCHES // block}"]
        # To fio, a colon separates folders.
        command += ["--directory=" + folder.replace(":", "\\:")]
        output_of([*command, "--rw=write", "--refill_buffers", "--end_fsync=1"])
        reports = [json.loads(output_of([*command, "--rw=read"])) for _ in trial.turns]
    return trial.times([size / report["jobs"][0]["read"]["bw_bytes"] for report in reports])
