"""The cases of `tensorfs bench` that PyTorch measures. Here it runs them on the CPU."""

import json
import os
import sys
import threading

import pytest
import torch
from harness import command, eventually, run

import tensorfs
from tensorfs import _bench
from tensorfs._bench import _strided
from tensorfs._bench._terms import STEP, End, Terms
from tensorfs._bench._traffic import Traffic

SIZE, RUNS = 1 << 18, 2
LAYOUTS = ["get-stepped", "get-columns", "get-index", "get-pages", "put-transposed"]
QUICK = "bench", "--quick", "--runs", "1", "--size", "256K", "--transport", "tcp"


@pytest.fixture
def terms(pair):
    with tensorfs.connect(pair[0]) as a, tensorfs.connect(pair[1]) as b:
        yield Terms(End(a, "cpu"), End(b, "cpu"), SIZE, RUNS, is_quick=True)
        a.remove(STEP)


def answer_of(case, pair, folder, device="cpu", size=SIZE):
    ends = os.fspath(pair[0]), device, os.fspath(pair[1]), device
    _bench.main([str(folder / "answer"), case, *ends, str(size), str(RUNS), "quick"])
    return json.loads((folder / "answer").read_text())


def rows_of(*arguments, **options):
    rows = {row["name"]: row for row in answer_of(*arguments, **options)["rows"]}
    assert {len(row["samples"]) for row in rows.values()} == {1 + RUNS}
    return rows


@pytest.mark.parametrize(("size", "copied"), [(1, 2), (100_000, 99_840), (SIZE, SIZE)])
def test_each_layout_is_set_beside_pytorchs_copy(pair, tmp_path, size, copied):
    rows = rows_of("strided", pair, tmp_path, size=size)
    assert list(rows)[1::2] == LAYOUTS
    assert [rows[name]["baseline"] for name in LAYOUTS] == list(rows)[::2]
    assert {rows[name]["min_ratio"] for name in LAYOUTS} == {0.8}
    assert {(row["unit"], row["bytes"]) for row in rows.values()} == {("GB/s", copied)}


def test_the_slowdown_follows_from_the_two_rates_at_each_end(pair, tmp_path):
    rows = rows_of("matmul", pair, tmp_path)
    assert len(rows) == 8
    for end in "send", "recv":
        alone, busy = rows[f"matmul-{end}-alone"], rows[f"matmul-{end}"]
        moved, slowdown = rows[f"traffic-{end}"], rows[f"slowdown-{end}"]
        rates = zip(alone["samples"], busy["samples"], strict=True)
        assert slowdown["samples"] == pytest.approx([100 * (a - b) / a for a, b in rates])
        assert (slowdown["unit"], slowdown["limit"], busy["baseline"]) == ("%", 3, alone["name"])
        assert [row["transport"] for row in (alone, busy, moved, slowdown)] == ["", *["tcp"] * 3]


def test_traffic_goes_on_for_as_long_as_the_work(terms, pair):
    def sent():
        return pair[0].metric("tensorfs_sent_bytes_total")

    def await_ten_tensors():
        before = sent()
        eventually(lambda: sent() >= before + 10 * SIZE)
        return 7.0

    assert Traffic(terms).beside(await_ten_tensors) == 7.0
    assert terms.producer.fs.list(STEP) == []


def test_work_that_fails_ends_the_traffic(terms):
    threads = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        Traffic(terms).beside(lambda: 1 / 0)
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("name", [*LAYOUTS, "matmul"])
def test_one_wrong_element_gives_no_figure(terms, monkeypatch, name):
    def put_wrongly(step, key, tensor, put=terms.producer.fs.put, **options):
        wrong = tensor.clone(memory_format=torch.contiguous_format)
        wrong.view(-1)[-1] ^= 1
        put(step, key, wrong, **options)

    monkeypatch.setattr(terms.producer.fs, "put", put_wrongly)
    with pytest.raises(RuntimeError, match="wrong data arrived"):
        if name == "matmul":
            _bench.measure(name, terms)
        else:
            _strided.measure_layout(terms, name, _strided.LAYOUTS[name])


def test_the_cpu_never_stands_in_for_a_gpu(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(_bench, "driver_is_double", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    [reason] = answer_of("strided", pair, tmp_path, "cuda:0").values()
    assert reason.endswith("can use no GPU here")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "has no torch" in answer_of("matmul", pair, tmp_path, "cuda:0")["unavailable"]


@pytest.fixture
def double(driver):
    if driver.is_real:
        pytest.skip("this needs the test double of CUDA")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_the_console_script_uses_its_own_python_unless_told_otherwise(double, tmp_path):
    console = sys.executable, "-c", "from tensorfs._command import main; main()"
    without_packages = script(tmp_path / "bare", f'exec {sys.executable} -IS "$@"')
    output = run(*console, *QUICK, "--only", "strided", env={"PYTHON": ""})
    assert "\nstrided is unavailable: the test double of CUDA runs no kernels.\n" in output
    output = run(*console, *QUICK, "--only", "strided", env={"PYTHON": without_packages})
    assert f"\nstrided is unavailable: {sys.executable} has no tensorfs package (" in output


@pytest.mark.parametrize(("case", "count"), [("strided", 10), ("matmul", 8)])
def test_the_command_reads_every_row_and_withholds_it_on_the_double(double, tmp_path, case, count):
    on_cpu = f'exec {sys.executable} "$1" "$2" "$3" "$4" "$5" cpu "$7" cpu "$9" "${{10}}" quick'
    env = os.environ | {"PYTHON": script(tmp_path / "python", on_cpu)}
    results = command.run_json(*QUICK, "--only", case, env=env)["results"]
    assert [result["withheld"] for result in results] == ["the test double of CUDA"] * count
    assert not any("median" in result for result in results)
