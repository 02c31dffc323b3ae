#!/usr/bin/env bash
#SBATCH --nodes=2
#
# Usage: sbatch [OPTION]... tensorfs.sbatch COMMAND [ARGUMENT]...
#
# UNTRIED ON A REAL CLUSTER. Mounts tensorfs on each of the job's nodes, runs COMMAND with srun, and
# unmounts. COMMAND finds the mount in $TENSORFS_MOUNT. $TENSORFS_OPTIONS adds to the options of
# `tensorfs mount`.
#
# The nodes must share the folder that the job was submitted from, where they meet, and the home
# folder, which holds their secret.
set -euo pipefail

readonly start_timeout=300
readonly local_folder=${TMPDIR:-/tmp}/tensorfs-$SLURM_JOB_ID
readonly meeting_folder=$SLURM_SUBMIT_DIR/.tensorfs-$SLURM_JOB_ID
export TENSORFS_MOUNT=$local_folder/mount
read -r -a options <<<"${TENSORFS_OPTIONS:-}"
all_gpus=()
((${SLURM_GPUS_ON_NODE:-0} == 0)) || all_gpus=("--gpus-per-node=$SLURM_GPUS_ON_NODE" --gpu-bind=none)

# What the job asks for each task would leave this step's one task a node with one GPU.
on_each_node() {
	env -u SLURM_TRES_PER_TASK -u SLURM_GPUS_PER_TASK -u SLURM_NTASKS_PER_GPU -u SLURM_TRES_BIND \
		-u SLURM_GPU_BIND srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" \
		--ntasks-per-node=1 "$@"
}

# shellcheck disable=SC2317 # the trap calls it
clean_up() {
	on_each_node tensorfs umount --force "$TENSORFS_MOUNT" || true
	on_each_node rm -rf --one-file-system "$local_folder" || true
	rm -rf "$meeting_folder"
}

# It fails if another user has made that folder first.
on_each_node mkdir -m 700 "$local_folder"
trap clean_up EXIT

# Slurm ends a step's processes with the step, so the daemons stay in front of one of their own.
# All of them leave together, so there is nobody to hand tensors over to.
on_each_node --cpu-bind=none "${all_gpus[@]}" tensorfs mount "$TENSORFS_MOUNT" --foreground \
	--state "$local_folder/state" --discovery "dir:$meeting_folder" --cluster-id "$SLURM_JOB_ID" \
	--expect "$SLURM_JOB_NUM_NODES" --timeout "$start_timeout" --handover-timeout 0 \
	"${options[@]}" &
daemons=$!

until on_each_node test -e "$TENSORFS_MOUNT/.sys/status" 2>/dev/null; do
	if ! kill -0 "$daemons" 2>/dev/null || ((SECONDS > start_timeout)); then
		echo "tensorfs did not start on every node" >&2
		exit 1
	fi
	sleep 1
done

srun --overlap "$@"
