# shellcheck shell=bash
# The old compiler and libraries that the wheel and the bundle are built with.
# Needs base.sh and build.sh.

MANYLINUX=$CACHE/manylinux
CONDA_PLATFORM=linux-$(uname -m | sed 's/^x86_64$/64/')
MANYLINUX_PACKAGES=({gcc,gxx}"_impl_$CONDA_PLATFORM=11" "sysroot_$CONDA_PLATFORM=2.28" cmocka=2
	jansson=2 libcurl libfuse=3.10 libopenssl-static=3 lmdb=0.9 patchelf pip pkg-config python=3.10
	rdma-core wheel xxhash=0.8)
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

# describe_library FOLDER NAME PACKAGE [LINKER_FLAGS]
describe_library() {
	printf 'Name: %s\nDescription:\nVersion: %s\nLibs: %s\n' \
		"$2" "$(manylinux_package "$3" version)" "${4-}" >"$1/pkgconfig/$2.pc"
}

# prepare_manylinux_build FOLDER: puts there the headers and libraries that a build can find.
prepare_manylinux_build() {
	mkdir "$1/include" "$1/pkgconfig"
	# The compiler sees none of this host's headers, so the two that conda-forge lacks are copied.
	install_packages uthash-dev
	find_nccl_header
	cp /usr/include/uthash.h "${NCCL_INCLUDE:-$(system_nccl_folder)}/nccl.h" "$1/include"

	describe_library "$1" cmocka cmocka "-L$MANYLINUX/lib -lcmocka"
	describe_library "$1" fuse3 libfuse
	describe_library "$1" jansson jansson "-L$MANYLINUX/lib -ljansson"
	# OpenSSL is linked in: as shared libraries it would also take the calls of the host's libcurl.
	describe_library "$1" libcrypto libopenssl-static "$MANYLINUX/lib/libcrypto.a -ldl -pthread"
	describe_library "$1" libssl libopenssl-static "$MANYLINUX/lib/libssl.a $MANYLINUX/lib/libcrypto.a"
	describe_library "$1" libcurl libcurl
	describe_library "$1" libxxhash xxhash
	describe_library "$1" lmdb lmdb "-L$MANYLINUX/lib -llmdb"
}

# manylinux_build FOLDER COMMAND...: with the old compiler, and what was prepared in the folder.
manylinux_build() {
	CC=$(uname -m)-conda-linux-gnu-gcc CFLAGS='' CPPFLAGS='' LDFLAGS=-s \
		C_INCLUDE_PATH=$MANYLINUX/include:$MANYLINUX/include/fuse3:$1/include \
		PKG_CONFIG_PATH='' PKG_CONFIG_LIBDIR=$1/pkgconfig \
		manylinux_run "${@:2}"
}
