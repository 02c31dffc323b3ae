"""As much of the Slurm and Kubernetes examples as can be tried without either."""

import contextlib
import os

import pytest
import yaml
from harness import CHECKOUT, TENSORFS, run

import tensorfs

# A job of one node, which is this machine.
SRUN = """#!/bin/sh
echo "per task: ${SLURM_TRES_PER_TASK-nothing}; $*" >>"$HOME/steps"
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""


@pytest.fixture
def sbatch(cluster):
    folder = cluster(0).folder
    (folder / "srun").write_text(SRUN)
    (folder / "srun").chmod(0o755)

    def submit(*command, options="", status=0):
        env = dict.fromkeys(["HOME", "TMPDIR", "XDG_CONFIG_HOME", "SLURM_SUBMIT_DIR"], str(folder))
        env |= {"SLURM_JOB_ID": "42", "SLURM_JOB_NUM_NODES": "1"}
        env |= {"SLURM_TRES_PER_TASK": "gres/gpu=1", "SLURM_GPUS_ON_NODE": "8"}
        env["PATH"] = f"{folder}:{TENSORFS.parent}:{os.environ['PATH']}"
        env["TENSORFS_OPTIONS"] = f"--name a --listen 127.0.0.1:0 --gpus none {options}"
        output = run(CHECKOUT / "packaging/slurm/tensorfs.sbatch", *command, env=env, status=status)
        assert not list(folder.glob("*tensorfs-42"))
        return output

    return submit


def test_a_slurm_job_gets_a_mount_keeps_its_status_and_leaves_nothing(sbatch):
    job = 'cd "$TENSORFS_MOUNT"; echo hello >7/key; tr a-z A-Z <7/key; exit 5'
    assert "HELLO" in sbatch("sh", "-c", job, status=5)


def test_the_daemons_step_asks_for_all_gpus_and_the_jobs_keeps_its_own(sbatch):
    steps = sbatch("sh", "-c", 'cat "$HOME/steps"').splitlines()
    [daemons] = [step for step in steps if "tensorfs mount" in step]
    assert "per task: nothing;" in daemons and "--gpus-per-node=8 --gpu-bind=none" in daemons
    assert steps[-1].startswith("per task: gres/gpu=1; --overlap sh")


def test_a_slurm_job_whose_node_cannot_start_ends(sbatch):
    assert "did not start on every node" in sbatch("true", options="--copies many", status=1)


@pytest.mark.parametrize(("name", "address"), [("gpu17", "127.0.0.1"), ("n" * 253, "::1")])
def test_the_daemonset_gives_options_that_the_command_takes(name, address):
    daemonset = yaml.safe_load((CHECKOUT / "packaging/kubernetes/daemonset.yaml").read_text())
    (container,) = daemonset["spec"]["template"]["spec"]["containers"]
    line = " ".join(container["command"][1:] + container["args"])
    line = line.replace("$(NODE_NAME)", name).replace("$(NODE_IP)", address)
    # With --help the options are checked, and nothing is started.
    assert run(TENSORFS, *line.split(), "--help").startswith("Usage:")
    assert "--copies takes" in run(TENSORFS, *line.split(), "--copies=many", "--help", status=2)


def test_long_names_that_differ_only_at_the_end_are_different_nodes(cluster):
    nodes, zone = cluster(1, mounted=False), "gpu-pool." * 20
    options = {"join": nodes[0].status("address"), "secret_file": nodes.folder / "secret"}
    with contextlib.ExitStack() as started:
        for end in "12":
            fs = tensorfs.start(name=zone + end, gpus="none", state=nodes.folder / end, **options)
            started.callback(run, TENSORFS, "stop", fs.mount)
        _, *names = sorted(row["NAME"] for row in nodes[0].table("nodes") if row["STATE"] == "up")
    assert len(set(names)) == 2 and all(len(n) == 63 and n[:50] == zone[:50] for n in names)


def test_a_node_that_is_told_to_take_all_gpus_needs_one(tmp_path):
    command = TENSORFS, "serve", "--state", tmp_path, "--gpus", "all"
    assert "--gpus all: " in run(*command, env={"CUDA_VISIBLE_DEVICES": ""}, status=1)
