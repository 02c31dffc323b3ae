"""tools/bundle, and a rehearsal of its `run` on the doubles. tools/check builds the wheel."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from harness import CHECKOUT, PATIENCE_S, eventually, run
from harness.driver import DOUBLES

sys.path.insert(0, str(CHECKOUT / "tools"))
from host_test.cases import Case, run_all
from host_test.report import Report
from host_test.results import read_tap

DEADLINE_S = 900
# The tests' own Python may lie where only its owner can read. This one needs no packages.
SYSTEM_PYTHON = "/usr/bin/python3"
ISOLATED = "unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"
AS_USER_WITHOUT_FUSE = """
    ip link set lo up
    mount -t tmpfs -o mode=755 none /dev
    mknod -m 666 /dev/null c 1 3
    exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i PATH=/usr/bin:/bin "$@"
"""

pytestmark = pytest.mark.deadline(DEADLINE_S)


@pytest.fixture(scope="module")
def bundle():
    if not os.environ.get("TENSORFS_WHEELS"):
        pytest.skip("there is no manylinux wheel: tools/check builds it, and sets TENSORFS_WHEELS")
    [wheel] = Path(os.environ["TENSORFS_WHEELS"]).glob("*.whl")
    version = re.search(r"3\.\d+", run(SYSTEM_PYTHON, "--version"))[0]
    with tempfile.TemporaryDirectory(prefix="tensorfs-") as folder:
        os.chmod(folder, 0o755)
        built = Path(folder, "built")
        options = "--wheel", wheel, "--python", version
        run(CHECKOUT / "tools/bundle", *options, built, timeout=DEADLINE_S)
        yield built.rename(Path(folder, "moved"))


def cases_in(report, outcome):
    return dict(re.findall(rf"^{outcome} +(.*?) \((.*)\)$", report, re.MULTILINE))


def test_it_is_small_and_has_no_double(bundle):
    files = [path for path in bundle.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 50_000_000
    assert {path.name for path in files if ".so" in path.name} == {
        "libcmocka.so.0",
        "libtensorfs.so.1",
    }


def test_an_ordinary_user_with_no_fuse_rehearses_it(bundle):
    if subprocess.call([*ISOLATED, "true"], stderr=subprocess.DEVNULL, timeout=PATIENCE_S):
        pytest.skip("this user cannot make namespaces")
    if not (DOUBLES / "libnccl.so.2").exists():
        pytest.skip("the doubles of CUDA and NCCL are not built")
    doubles, out = bundle.parent / "doubles", bundle.parent / "out"
    doubles.mkdir()
    for name in "libcuda.so.1", "libnccl.so.2", "libnvidia-ml.so.1":
        shutil.copy(DOUBLES / name, doubles)
    out.mkdir()
    os.chown(out, 65534, 65534)
    # So much time that a busy machine cuts nothing off.
    command = (
        f"OUT={out}",
        f"TMPDIR={out}",
        bundle / "run",
        f"--doubles={doubles}",
        "--seconds=3000",
    )
    run(*ISOLATED, "sh", "-ec", AS_USER_WITHOUT_FUSE, "sh", *command, timeout=DEADLINE_S)

    [report] = (path.read_text() for path in out.iterdir())
    assert report.startswith("REHEARSAL: this ran on the test doubles")
    assert "\nUser: 65534, who cannot open /dev/fuse\n" in report
    passed, skipped = cases_in(report, "passed"), cases_in(report, "skipped")
    suites = {"gpu", "gpu_faults", "cuda", "contract_tcp", "contract_nccl", "nccl", "cuda_groups"}
    suites |= {"gpu_ordering", "gpu_copies", "contract_p2p", "p2p"}
    assert {name.partition(":")[0] for name in passed} >= {*suites, "bench paths --transport nccl"}
    assert re.search(r"^    tcp-host .* x sendfile", report, re.MULTILINE)
    assert len([why for why in skipped.values() if "no node can be mounted" in why]) == 8
    for case in "strided", "matmul":
        assert skipped[f"bench {case}: {case}"] == "the test double of CUDA runs no kernels"
    for name, why in skipped.items():
        assert re.search("mounted|kernels|has no torch|nvcc|RDMA", why) or "rdma" in name, name


def test_it_finds_the_nccl_of_pytorch_and_skips_by_name_without_a_gpu(bundle, tmp_path):
    env = {"OUT": str(tmp_path), "PYTHON": sys.executable}
    env |= {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": "", "PYTHONPATH": ""}
    run(bundle / "run", "example", env=env)
    report = (tmp_path / "tensorfs-report.txt").read_text()
    assert report.startswith("NO GPU WAS FOUND")
    assert re.search(
        r"^NCCL: 2\.\d+\.\d+, .*/nvidia/nccl/lib/libnccl\.so\.2$", report, re.MULTILINE
    )
    assert "cuda_example: kernels_share_a_tensor_across_nodes" in cases_in(report, "skipped")
    assert "there is no stage 'x'" in run(bundle / "run", "x", status=2, env=env)


def report_of(folder, seconds, **scripts):
    """Returns the exit status and the report of cases that run one at a time."""
    report = Report(folder / "report", time.monotonic())
    report.expect("Stage", list(scripts))
    cases = [Case(name, ["sh", "-c", text], os.environ, read_tap) for name, text in scripts.items()]
    for name, results in run_all(cases, 1, time.monotonic() + seconds, folder):
        report.record("Stage", name, results)
    return report.finish(), (folder / "report").read_text()


def test_only_a_case_that_says_so_and_exits_well_has_passed(tmp_path):
    status, report = report_of(
        tmp_path,
        DEADLINE_S,
        fails="echo 'not ok 1 - x'; echo '# 3 is not 4'; exit 1",
        crashes="echo 'ok 1 - x'; kill -KILL $$",
        silent="true",
        skips="echo 'ok 1 - x # SKIP no such thing here'",
        passes="echo 'ok 1 - x'",
    )
    assert status == 1 and list(cases_in(report, "FAILED")) == ["fails", "crashes", "silent"]
    assert cases_in(report, "skipped") == {"skips": "no such thing here"}
    assert list(cases_in(report, "passed")) == ["passes"]
    assert "== Output of fails\n    not ok 1 - x\n    # 3 is not 4\n" in report


def test_a_case_that_hangs_is_ended_with_its_children_and_the_next_runs(tmp_path):
    hangs = "sleep 1000 & echo $! > child; echo 'ok 1 - x'; wait"
    status, report = report_of(tmp_path, 8, hangs=hangs, passes="echo 'ok 1 - x'")
    assert status == 1 and list(cases_in(report, "CUT OFF")) == ["hangs"]
    assert list(cases_in(report, "passed")) == ["passes"]
    # An orphan that nobody has reaped has no program any more.
    program = Path(f"/proc/{int((tmp_path / 'child').read_text())}/exe")
    eventually(lambda: not program.exists(), "the child to end")


def test_a_case_that_was_never_reached_is_named(tmp_path):
    status, report = report_of(tmp_path, 0, late="echo 'ok 1 - x'")
    assert status == 1 and cases_in(report, "NOT RUN") == {"late": "its stage had run out of time"}
