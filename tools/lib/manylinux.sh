# shellcheck shell=bash
# The old compiler and libraries that the wheel is built with. Needs base.sh and build.sh.

MANYLINUX=$CACHE/manylinux
CONDA_PLATFORM=linux-$(uname -m | sed 's/^x86_64$/64/')
MANYLINUX_PACKAGES=("gcc_impl_$CONDA_PLATFORM=11" "sysroot_$CONDA_PLATFORM=2.28" jansson=2
	libcurl libfuse=3.10 libopenssl-static=3 lmdb=0.9 patchelf pip pkg-config python=3.10 rdma-core
	wheel xxhash=0.8)
AUDITWHEEL=auditwheel==6.8.2

has_micromamba() {
	command -v micromamba >/dev/null
}

# manylinux_run COMMAND...: prefers the toolchain's programs.
manylinux_run() {
	PATH=$MANYLINUX/bin:$PATH PYTHONPATH='' PYTHONNOUSERSITE=1 quietly "$@"
}

# manylinux_package NAME FIELD
manylinux_package() {
	jq --raw-output --arg name "$1" "select(.name == \$name).$2" "$MANYLINUX/conda-meta/$1"-*.json
}

# Does nothing if it was last made from the same list. The packages are kept beside it, since only
# they hold the licences.
provide_manylinux() {
	local wanted="${MANYLINUX_PACKAGES[*]} $AUDITWHEEL"
	[[ $(cat "$MANYLINUX/made-from" 2>/dev/null) != "$wanted" ]] || return 0
	echo "Fetching gcc 11, glibc 2.28 and the libraries into $MANYLINUX"
	rm -rf "$MANYLINUX"
	CONDA_PKGS_DIRS=$MANYLINUX-packages quietly micromamba create --yes --prefix "$MANYLINUX" \
		--override-channels --channel conda-forge "${MANYLINUX_PACKAGES[@]}" &&
		manylinux_run pip install "$AUDITWHEEL" &&
		echo "$wanted" >"$MANYLINUX/made-from"
}
