# shellcheck shell=bash
# Building and running the libFuzzer targets of tests/fuzz. Needs base.sh, build.sh and tally.sh.

# Each target, and how many inputs its short run tries.
FUZZ_TARGETS=(
	cluster_file:60000 ioctl:1500 delta:3000 keys:60000 npy:60000 peer:1500 rendezvous:20000
	safetensors:30000 view:30000
)

install_fuzzer() {
	local version
	install_packages clang || return
	version=$(clang -dumpversion) || return
	install_packages "libclang-rt-${version%%.*}-dev"
}

build_fuzzers() {
	local target programs=()
	for target in "${FUZZ_TARGETS[@]}"; do
		programs+=("tests/fuzz/fuzz_${target%:*}")
	done
	CC=clang configure -fuzz -Dtests=enabled -Dcuda=disabled -Dverbs=disabled -Dnccl=disabled \
		-Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
		'-Dc_args=-fsanitize=fuzzer-no-link -fno-sanitize-recover=all' &&
		quietly ninja --quiet -C "$BUILD-fuzz" "${programs[@]}"
}

# fuzz NAME:RUNS
#
# A short run starts from the seeds alone. A long one keeps what it has learned, for the next.
fuzz() {
	local name=${1%:*} corpus=$TALLY/corpus limit=(-seed=1 "-runs=${1#*:}") scratch status=0
	if [[ -n ${TENSORFS_FUZZ_SECONDS:-} ]]; then
		corpus=$BUILD-fuzz/corpus
		limit=("-max_total_time=$TENSORFS_FUZZ_SECONDS")
	fi
	mkdir -p "$corpus/$name" || return
	# Some targets make a node for each input, whose syncs a disk would slow.
	scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d) || return
	TMPDIR=$scratch TENSORFS_FUZZ_SEEDS=$corpus/$name UBSAN_OPTIONS=print_stacktrace=1 \
		quietly "$BUILD-fuzz/tests/fuzz/fuzz_$name" "${limit[@]}" -verbosity=0 -print_funcs=0 -reload=0 \
		-timeout=60 -max_len=16384 "-artifact_prefix=$BUILD-fuzz/$name-" "$corpus/$name" ||
		status=$?
	rm -rf "$scratch"
	return "$status"
}
