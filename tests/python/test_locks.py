"""flock() and fcntl() locks hold across nodes, and their next holder sees what the last wrote."""

import errno
import fcntl
import mmap
import os
import signal
import sqlite3
import struct
import time

import pytest
from harness import PATIENCE_S, TENSORFS, eventually, run

import tensorfs

FLOCK = struct.Struct("hhqqi4x")


def open_file_lock(fd, operation):
    kinds = {fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_SH: fcntl.F_RDLCK}
    kind = kinds.get(operation & ~fcntl.LOCK_NB, fcntl.F_UNLCK)
    command = fcntl.F_OFD_SETLK if operation & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW
    fcntl.fcntl(fd, command, FLOCK.pack(kind, os.SEEK_SET, 0, 0, 0))


each_kind = pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf, open_file_lock])


def opened(path):
    return open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b", buffering=0)


def is_free(lock, path, operation=fcntl.LOCK_EX):
    with opened(path) as file:
        try:
            lock(file, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def hold(lock, path, text=b""):
    file = opened(path)
    lock(file, fcntl.LOCK_EX)
    file.write(text)
    path.with_name("held").touch()
    time.sleep(10 * PATIENCE_S)


@each_kind
def test_a_lock_keeps_out_another_node(pair, step, lock):
    a, b = (node / f"{step}/f" for node in pair)
    with opened(a) as file:
        lock(file, fcntl.LOCK_SH)
        assert is_free(lock, b, fcntl.LOCK_SH) and not is_free(lock, b)
        lock(file, fcntl.LOCK_EX)
        assert not is_free(lock, b, fcntl.LOCK_SH)
        lock(file, fcntl.LOCK_UN)
        assert is_free(lock, b)


def count(lock, path, times, reopens):
    file = opened(path)
    for _ in range(times):
        lock(file, fcntl.LOCK_EX)
        file.seek(0)
        number = int(file.read() or 0)
        file.seek(0)
        file.write(b"%d" % (number + 1))
        if reopens:
            file.close()
            file = opened(path)
        else:
            lock(file, fcntl.LOCK_UN)
    file.close()


@each_kind
@pytest.mark.parametrize("reopens", [False, True])
@pytest.mark.parametrize("flags", [[], ["--page-cache"]])
def test_no_increment_is_lost(cluster, fork, lock, reopens, flags):
    nodes = cluster(2, *flags)
    counters = [fork(count, lock, node / "1/n", 25, reopens) for node in [*nodes, *nodes]]
    for counter in counters:
        counter.result()
    assert (nodes[0] / "1/n").read_text() == "100"


def test_the_flock_command_guards_another_file(pair, step, fork):
    script = "for i in $(seq 20); do flock lock sh -c 'echo $(($(cat n) + 1)) >n'; done"
    (pair[0] / f"{step}/n").write_text("0")
    loops = [fork(lambda n=node: run("sh", "-c", script, cwd=n / step)) for node in pair]
    for loop in loops:
        loop.result()
    assert (pair[1] / f"{step}/n").read_text() == "40\n"


def test_writers_of_different_ranges_keep_each_other_s_bytes(pair, step):
    a, b = (node / f"{step}/f" for node in pair)
    a.write_bytes(b"." * 8)
    with opened(a) as left, opened(b) as right:
        fcntl.lockf(left, fcntl.LOCK_EX, 4, 0)
        fcntl.lockf(right, fcntl.LOCK_EX, 0, 4)
        os.pwrite(left.fileno(), b"LL", 1)
        os.pwrite(right.fileno(), b"R", 5)
        os.pwrite(right.fileno(), b"end", 10)
        fcntl.lockf(right, fcntl.LOCK_UN)
        fcntl.lockf(left, fcntl.LOCK_UN)
    assert b.read_bytes() == b".LL..R..\0\0end"


def test_getlk_describes_the_lock_in_the_way(pair, step):
    a, b = (node / f"{step}/f" for node in pair)
    with opened(a) as holder, opened(b) as asker:
        fcntl.lockf(holder, fcntl.LOCK_EX, 5, 10)

        def test(start):
            question = FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, start, 0, 0)
            return FLOCK.unpack(fcntl.fcntl(asker, fcntl.F_GETLK, question))

        assert test(0) == (fcntl.F_WRLCK, os.SEEK_SET, 10, 5, os.getpid())
        assert test(15)[0] == fcntl.F_UNLCK
        assert is_free(fcntl.flock, b)


def test_a_reader_that_locks_sees_edits_but_others_keep_a_replaced_version(pair, step):
    a, b = (node / f"{step}/f" for node in pair)
    a.write_bytes(b"first")
    with open(b, "rb", buffering=0) as locker, open(b, "rb", buffering=0) as other:
        a.write_bytes(b"replaced")
        fcntl.flock(locker, fcntl.LOCK_SH)
        assert os.pread(other.fileno(), 99, 0) == b"first"
        fcntl.flock(locker, fcntl.LOCK_UN)
        mapping = mmap.mmap(locker.fileno(), 5, prot=mmap.PROT_READ)
        assert mapping[:] == b"first"
        with opened(a) as editor:
            fcntl.flock(editor, fcntl.LOCK_EX)
            editor.write(b"edited under a lock")
        fcntl.flock(locker, fcntl.LOCK_SH)
        assert locker.read() == b"edited under a lock" and mapping[:] == b"edite"
        mapping.close()


def test_opening_to_create_does_not_empty_what_another_wrote(pair, step):
    a, b = (node / f"{step}/f" for node in pair)
    with opened(b):
        a.write_bytes(b"kept")
        assert b.parent.joinpath(".npy/f").read_bytes().endswith(b"kept")
    assert a.read_bytes() == b"kept"


@each_kind
def test_a_killed_holder_frees_it_and_publishes_nothing(pair, step, fork, lock):
    a, b = (node / f"{step}/f" for node in pair)
    a.write_bytes(b"whole")
    holder = fork(hold, lock, a, b"half")
    eventually(b.with_name("held").exists)
    assert not is_free(lock, b)
    holder.kill()
    with opened(b) as file:
        lock(file, fcntl.LOCK_EX)
        assert file.read() == b"whole"


@pytest.mark.parametrize("killed", [0, 1, 2])
def test_a_lock_goes_with_its_node(cluster, fork, killed):
    nodes = cluster(3, "--peer-timeout", "1")
    survivor = nodes[killed - 1] / "1/f"
    fork(hold, fcntl.flock, nodes[killed] / "1/f")
    eventually(survivor.with_name("held").exists)
    with opened(survivor) as file:
        nodes[killed].kill()
        fcntl.flock(file, fcntl.LOCK_EX)


def test_a_holder_that_was_taken_for_dead_gets_an_error(cluster):
    a, b, _ = cluster(3, "--peer-timeout", "1")
    (a / "1/f").write_bytes(b"0")
    stale = opened(b / "1/f")
    fcntl.flock(stale, fcntl.LOCK_EX)
    stale.write(b"stale")
    with opened(a / "1/f") as file:
        b.freeze()
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"1")
    b.thaw()
    eventually(lambda: all(row["STATE"] == "up" for row in a.table("nodes")))
    with pytest.raises(OSError, match="Input/output"):
        fcntl.flock(stale, fcntl.LOCK_UN)
    with pytest.raises(OSError, match="Input/output"):
        stale.close()
    assert (a / "1/f").read_bytes() == b"1"


def wait_for_lock(path):
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with opened(path) as file, pytest.raises(KeyboardInterrupt):
        fcntl.flock(file, fcntl.LOCK_EX)


def test_a_wait_shows_in_status_and_ends_on_a_signal(pair, step, fork):
    a, b = pair
    holder = fork(hold, fcntl.flock, a / f"{step}/f")
    eventually((b / f"{step}/held").exists)
    waiter = fork(wait_for_lock, b / f"{step}/f")
    eventually(lambda: "waiting-for-lock" in b.sys("waiting"))
    eventually(lambda: f"(pid {holder.pid}) on a" in run(TENSORFS, "status", b))
    os.kill(waiter.pid, signal.SIGUSR1)
    waiter.result()


def test_a_wait_ends_at_the_step_s_timeout(pair, step):
    a, b = (node / f"{step}/f" for node in pair)
    with tensorfs.connect(pair[0]) as fs:
        fs.configure(step, timeout=0.2)
    with opened(a) as holder, opened(b) as waiter:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(TimeoutError):
            fcntl.flock(waiter, fcntl.LOCK_EX)
    assert f"locked by pid {os.getpid()} on node a" in pair[1].sys("events")


def test_only_keys_can_be_locked(pair):
    with open(pair[0] / ".sys/status") as file, pytest.raises(OSError) as error:
        fcntl.flock(file, fcntl.LOCK_SH)
    assert error.value.errno == errno.ENOLCK


def insert_rows(path, name):
    database = sqlite3.connect(path, timeout=4 * PATIENCE_S, isolation_level=None)
    database.execute("create table if not exists t (who, n)")
    for n in range(15):
        database.execute("insert into t values (?, ?)", (name, n))
    database.close()


def test_sqlite_from_two_nodes(pair, step, fork):
    with tensorfs.connect(pair[0]) as fs:
        fs.configure(step, timeout=0)
    for writer in [fork(insert_rows, node / f"{step}/db", node.name) for node in pair]:
        writer.result()
    database = sqlite3.connect(pair[0] / f"{step}/db")
    assert database.execute("select count(*) from t").fetchone() == (30,)
    assert database.execute("pragma integrity_check").fetchone() == ("ok",)
    database.close()
