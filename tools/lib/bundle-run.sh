#!/usr/bin/env bash
# Usage: run                    the tests, then the benchmark, on cuda:0 if there is one
#        run tests              the tests, on this host's NVIDIA driver, NCCL and RDMA device
#        run bench [OPTION]...  tensorfs bench; `run bench --help` has its options
#
# The host needs /dev/fuse, and fusermount3 unless you are root. Whatever else it lacks is
# skipped by name. LD_LIBRARY_PATH can lead to libnccl.so.2. TENSORFS_TEST_RDMA lists the devices
# to use, with commas; the default is the first that is active.
set -euo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tools/lib/base.sh
source "$bundle/share/base.sh"
# shellcheck source=tools/lib/tally.sh
source "$bundle/share/tally.sh"
export PATH=$PATH:$bundle/bin

# run_test NAME TIMEOUT WORD...: a line of tests.tsv, which tools/bundle wrote.
run_test() {
	local words=("${@:3}") status=0 trouble=
	echo "# $1"
	timeout --foreground --kill-after 10 "$2" env TENSORFS_BIN="$bundle/bin/tensorfs" \
		"${words[@]//@BUNDLE@/"$bundle"}" </dev/null |
		tee "$TALLY/output" || status=$?
	((status == 0)) || trouble="exit status $status"
	((status != 124)) || trouble=timeout
	tally_tap "$1" "$trouble" <"$TALLY/output"
}

first_rdma_device() {
	local state
	for state in /sys/class/infiniband/*/ports/*/state; do
		grep -qs ACTIVE "$state" || continue
		basename "${state%/ports/*}"
		return
	done
}

# Without a GPU, the contract still runs on host memory.
run_suite() {
	local fields
	while IFS=$'\t' read -r -a fields; do
		if [[ $TENSORFS_TEST_GPU == real || ${fields[0]} == contract_* ]]; then
			run_test "${fields[@]}"
		else
			tally skipped "${fields[0]}: this machine has no NVIDIA driver"
		fi
	done <"$bundle/share/tests.tsv"
}

case "${1-}" in
"" | tests)
	tally_start
	export TENSORFS_TEST_GPU=none TENSORFS_TEST_RDMA=${TENSORFS_TEST_RDMA:-$(first_rdma_device)}
	device=cpu
	if has_gpu_driver; then
		TENSORFS_TEST_GPU=real
		device=cuda:0
	fi
	ulimit -S -l "$(ulimit -H -l)"
	run_suite
	(($#)) || "$bundle/bin/tensorfs" bench --device "$device" || tally failed "the benchmark"
	;;
bench) exec "$bundle/bin/tensorfs" "$@" ;;
-h | --help) print_help "${BASH_SOURCE[0]}" ;;
*) die "'$1' is not a command; see run --help" ;;
esac
