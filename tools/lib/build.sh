# shellcheck shell=bash
# Installing what is missing, and building. Needs base.sh.

# The quickstart builds here. Other builds go beside it, with a suffix.
BUILD=$(realpath -m "${TENSORFS_BUILD:-build}")
CACHE=${XDG_CACHE_HOME:-${HOME:-/var/tmp}/.cache}/tensorfs

BUILD_PACKAGES=(build-essential meson pkg-config libfuse3-dev fuse3 liblmdb-dev libssl-dev
	libxxhash-dev uthash-dev libjansson-dev libibverbs-dev libcurl4-openssl-dev)
CUDA_WHEEL_VERSION=12.9.79
NCCL_WHEEL_VERSION=2.28.9

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

is_installed() {
	dpkg-query --status "$1" 2>/dev/null | grep '^Status: .* ok installed$' >/dev/null
}

apt_get() {
	quietly as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get --quiet --yes --option DPkg::Lock::Timeout=300 "$@"
}

install_packages() {
	local package missing=()
	if ! command -v apt-get >/dev/null; then
		echo "There is no apt-get here, so make sure that you have the likes of: $*"
		return
	fi
	for package; do
		is_installed "$package" || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ((EUID != 0)) && ! command -v sudo >/dev/null; then
		echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
		return 1
	fi
	echo "Installing ${missing[*]}"
	# One unreachable source fails the update, and need not be the one that has these.
	apt_get update || true
	apt_get install --no-install-recommends "${missing[@]}"
}

# install_build_packages [EXTRA]...
install_build_packages() {
	install_packages "${BUILD_PACKAGES[@]}" "$@"
}

# provide_server PROGRAM PACKAGE: puts it on the PATH. Installing it would start it as a service,
# so the package is only unpacked.
provide_server() {
	local folder=$CACHE/$2
	PATH=$PATH:$folder/usr/bin
	if command -v "$1" >/dev/null || ! command -v apt-get >/dev/null; then
		return
	fi
	echo "Unpacking $2 into $folder"
	mkdir -p "$folder"
	apt-cache show "$2" >/dev/null 2>&1 || apt_get update || true
	(cd "$folder" && quietly apt-get download "$2" && dpkg --extract "$2"_*.deb . && rm "$2"_*.deb)
}

has_cuda_toolkit() {
	[[ -e /usr/local/cuda/include/cuda.h || -e /opt/cuda/include/cuda.h ]] ||
		[[ -e /usr/include/cuda.h ]]
}

# Prints the usual place that has nccl.h, and fails if none has.
system_nccl_folder() {
	local folder
	for folder in /usr/include /usr/local/include /usr/local/cuda/include /opt/cuda/include; do
		[[ -e $folder/nccl.h ]] && echo "$folder" && return
	done
}

# fetch_wheel HEADER REQUIREMENT FOLDER
fetch_wheel() {
	local header=$1 requirement=$2 folder=$3
	python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip || return
	echo "Fetching $header from NVIDIA's wheel into $folder"
	quietly python3 -m pip install --no-deps --only-binary :all: --upgrade --target "$folder" \
		"$requirement"
}

find_driver_header() {
	local folder=$CACHE/cuda-$CUDA_WHEEL_VERSION
	CUDA_INCLUDE=
	has_cuda_toolkit && return
	CUDA_INCLUDE=$folder/nvidia/cuda_runtime/include
	[[ -e $CUDA_INCLUDE/cuda.h ]] ||
		fetch_wheel cuda.h "nvidia-cuda-runtime-cu12==$CUDA_WHEEL_VERSION" "$folder"
}

# The wheel's library is hundreds of MiB that a build never needs.
find_nccl_header() {
	local folder=$CACHE/nccl-$NCCL_WHEEL_VERSION
	NCCL_INCLUDE=
	system_nccl_folder >/dev/null && return
	NCCL_INCLUDE=$folder/nvidia/nccl/include
	[[ -e $NCCL_INCLUDE/nccl.h ]] && return
	fetch_wheel nccl.h "nvidia-nccl-cu12==$NCCL_WHEEL_VERSION" "$folder" &&
		rm -r "${folder:?}/nvidia/nccl/lib"
}

# Sets CUDA_INCLUDE and NCCL_INCLUDE for build_with_cuda. Each stays empty where Meson finds the
# header by itself.
find_cuda_headers() {
	find_driver_header && find_nccl_header
}

# configure SUFFIX [MESON OPTION]...
configure() {
	local folder=$BUILD$1 again=()
	shift
	[[ -e $folder/meson-private/coredata.dat ]] && again=(--reconfigure)
	quietly meson setup "${again[@]}" "$@" "$folder"
}

# build SUFFIX [MESON OPTION]...
build() {
	configure "$@" && quietly ninja --quiet -C "$BUILD$1"
}

configure_with_cuda() {
	configure "$@" -Dcuda=enabled "-Dgpu_include=$CUDA_INCLUDE" \
		"-Dcollectives_include=$NCCL_INCLUDE"
}

build_with_cuda() {
	configure_with_cuda "$@" && quietly ninja --quiet -C "$BUILD$1"
}
