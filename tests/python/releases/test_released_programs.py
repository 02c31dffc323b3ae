"""The release's wheel, library and command, against today's daemon."""

import json
import sysconfig

import programs
import pytest
import torch
from harness import BUILD, PATIENCE_S, eventually, run
from harness.threads import in_background

import tensorfs
from tensorfs.torch import get_state_dict, put_state_dict


@pytest.fixture
def run_on_old_wheel(release, pair, step):
    python, libraries = release.python, sysconfig.get_path("platlib")
    return lambda name: run(python, "-I", programs.__file__, name, libraries, str(step), *pair)


@pytest.mark.parametrize(
    "name", ["put_get_and_view", "errors", "batches", "coroutines", "slices", "atomics"]
)
def test_a_program_on_the_old_wheel_works(run_on_old_wheel, name):
    run_on_old_wheel(name)


def test_ranks_on_the_old_wheel_and_on_todays_form_a_group(run_on_old_wheel, pair, step):
    old = in_background(run_on_old_wheel, "rank_1")
    programs.be_rank(tensorfs.connect(pair[0]), step, 0)
    old.result(PATIENCE_S)


def test_the_old_wheel_reads_a_state_dict_with_deltas(run_on_old_wheel, pair, step):
    for _ in range(2):
        put_state_dict(tensorfs.connect(pair[0]), step, programs.state_dict(), delta=True)
    run_on_old_wheel("read_state_dict")


def test_a_state_dict_that_the_old_wheel_wrote_is_read(run_on_old_wheel, pair, step):
    run_on_old_wheel("write_state_dict")
    got, expected = get_state_dict(tensorfs.connect(pair[1]), step), programs.state_dict()
    assert (got.version, got.pop("lr")) == (2, expected.pop("lr"))
    assert {name: tensor.dtype for name, tensor in got.items()} == {
        name: tensor.dtype for name, tensor in expected.items()
    }
    assert all(torch.equal(got[name], expected[name]) for name in expected)


@pytest.mark.parametrize("library", ["its own", "today's"])
def test_the_old_c_example_works(release, pair, step, library):
    example = release.build / "client/examples/host-example"
    folder = (release.build if library == "its own" else BUILD) / "client"
    env = {"LD_LIBRARY_PATH": str(folder)}
    assert f"=> {folder}/libtensorfs.so" in run("ldd", example, env=env)
    run(example, "produce", pair[0], str(step), env=env)
    assert run(example, "consume", pair[1], str(step), env=env).count("every byte right") == 2


def test_the_old_command_shows_the_cluster_and_unmounts(release, cluster):
    a, b = cluster(2)
    (b / "1/kept").write_text("handed over")
    waiter = in_background((a / "1/late").read_text)
    eventually(lambda: a.table("waiting"), "the reader to wait")
    status = json.loads(run(release.command, "status", b, "--json"))
    assert [(node["name"], node["state"]) for node in status["nodes"]] == [("a", "up"), ("b", "up")]
    assert [each["key"] for each in status["waiters"]] == ["late"]
    assert "2 of 2 up" in run(release.command, "status", a)
    nodes = json.loads(run(release.command, "nodes", a, "--json"))
    assert [node["incarnation"] for node in nodes] == [n.status("incarnation") for n in (a, b)]
    (a / "1/late").write_text("x")
    waiter.result(PATIENCE_S)
    run(release.command, "umount", b)
    assert b.daemon.wait(PATIENCE_S) == 0
    assert (a / "1/kept").read_text() == "handed over"
    run(release.command, "nodes", a, "b", status=3)


def header_of(path):
    with path.open() as file:
        return file.readline().split()


def series_of(node):
    lines = (node / ".sys/metrics").read_text().splitlines()
    types = {line for line in lines if line.startswith("# TYPE")}
    return types | {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}


def test_sys_keeps_every_file_column_row_and_metric(release, cluster):
    [old], [new] = cluster(1, program=release.command), cluster(1)
    tables = {path.name for path in (old / ".sys").iterdir()} - {"metrics"}
    assert {"events", "nodes", "status"} <= tables <= {p.name for p in (new / ".sys").iterdir()}
    for table in tables:
        columns = header_of(old / ".sys" / table)
        assert columns and header_of(new / ".sys" / table)[: len(columns)] == columns, table
    old_rows, new_rows = ([row["NAME"] for row in node.table("status")] for node in (old, new))
    assert [name for name in new_rows if name in old_rows] == old_rows
    assert series_of(old) <= series_of(new)
