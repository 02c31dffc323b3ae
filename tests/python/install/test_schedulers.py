"""As much of the Slurm and Kubernetes examples as can be tried without either."""

import os

import pytest
import yaml
from harness import CHECKOUT, TENSORFS, run

# A job of one node, which is this machine.
SRUN = """#!/bin/sh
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
        env["PATH"] = f"{folder}:{TENSORFS.parent}:{os.environ['PATH']}"
        env["TENSORFS_OPTIONS"] = f"--name a --listen 127.0.0.1:0 --gpus none {options}"
        output = run(CHECKOUT / "packaging/slurm/tensorfs.sbatch", *command, env=env, status=status)
        assert not list(folder.glob("*tensorfs-42"))
        return output

    return submit


def test_a_slurm_job_gets_a_mount_keeps_its_status_and_leaves_nothing(sbatch):
    job = 'cd "$TENSORFS_MOUNT"; echo hello >7/key; tr a-z A-Z <7/key; exit 5'
    assert "HELLO" in sbatch("sh", "-c", job, status=5)


def test_a_slurm_job_whose_node_cannot_start_ends(sbatch):
    assert "did not start on every node" in sbatch("true", options="--copies many", status=1)


def test_the_daemonset_gives_options_that_the_command_takes():
    daemonset = yaml.safe_load((CHECKOUT / "packaging/kubernetes/daemonset.yaml").read_text())
    (container,) = daemonset["spec"]["template"]["spec"]["containers"]
    line = " ".join(container["command"][1:] + container["args"])
    line = line.replace("$(NODE_NAME)", "gpu17").replace("$(NODE_IP)", "127.0.0.1")
    # With --help the options are checked, and nothing is started.
    assert run(TENSORFS, *line.split(), "--help").startswith("Usage:")
    assert "--copies takes" in run(TENSORFS, *line.split(), "--copies=many", "--help", status=2)
