# shellcheck shell=bash
# Running a command where there is RDMA: on this host's devices, or else on Soft-RoCE in a virtual
# machine. Needs base.sh and build.sh.

VM_PACKAGES=(qemu-system-x86 busybox-static cpio kmod xz-utils iproute2 ibverbs-providers)
# Linux 6.1 cannot register read-only shared mappings.
VM_KERNEL_PATTERN='^linux-image-6\.12\.[0-9]+\+deb[0-9]+-amd64$'
# rdma_rxe needs crc32_generic, and tls needs those after it, but neither says so.
VM_MODULES=(virtio_pci 9pnet_virtio 9p fuse crc32_generic ib_uverbs rdma_rxe veth
	tls gcm ctr ghash_generic aes_generic)
VM_INIT=tools/lib/rdma-init.sh
VM_PROBE_SECONDS=8

# Those with an active port, separated by commas.
host_rdma_devices() {
	local state
	for state in /sys/class/infiniband/*/ports/*/state; do
		if grep -qs ACTIVE "$state"; then
			basename "${state%/ports/*}"
		fi
	done | sort -u | paste -s -d ,
}

newest_vm_kernel() {
	apt-cache search --names-only "$VM_KERNEL_PATTERN" | cut -d ' ' -f 1 | sort -V | tail -n 1
}

# unpack_vm_kernel FOLDER: without installing it.
unpack_vm_kernel() {
	local package
	apt_get update || true
	package=$(newest_vm_kernel)
	if [[ -z $package ]]; then
		echo "apt offers no Linux 6.12 for amd64; Debian 12 and 13 do" >&2
		return 1
	fi
	echo "Fetching $package into $CACHE" >&2
	(cd "$1" && quietly apt-get download "$package" && dpkg -x ./*.deb kernel) || return
	[[ -e $1/kernel/lib ]] || ln -s usr/lib "$1/kernel/lib"
}

# copy_vm_modules KERNEL_ROOT TO: numbered in the order in which they must be loaded.
copy_vm_modules() {
	local version module number=100 PATH=$PATH:/usr/sbin:/sbin
	version=$(ls "$1/lib/modules")
	depmod -b "$1" "$version" || return
	modprobe -d "$1" -S "$version" -a --show-depends "${VM_MODULES[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while IFS= read -r module; do
			number=$((number + 1))
			xz --decompress --stdout --force "$module" >"$2/$number.ko"
		done
}

# build_vm_image SCRATCH: leaves the kernel and the initramfs in SCRATCH/image.
build_vm_image() {
	mkdir -p "$1"/{image,root/{bin,modules}} &&
		unpack_vm_kernel "$1" &&
		copy_vm_modules "$1/kernel" "$1/root/modules" &&
		cp "$1"/kernel/boot/vmlinuz-* "$1/image/vmlinuz" &&
		cp /bin/busybox "$1/root/bin/" &&
		install -m 755 "$VM_INIT" "$1/root/init" &&
		(cd "$1/root" && find . | cpio --quiet --create --format newc) >"$1/image/initramfs"
}

# Sets VM_IMAGE, a cached folder that is named after what went into it.
prepare_vm() {
	local scratch status=0
	install_packages "${VM_PACKAGES[@]}" >&2 || return
	VM_IMAGE=$CACHE/soft-roce-$(cat "$VM_INIT" - <<<"${VM_MODULES[*]}" | cksum | cut -d ' ' -f 1)
	[[ ! -d $VM_IMAGE ]] || return 0
	mkdir -p "$CACHE"
	scratch=$(mktemp -d "$CACHE/scratch.XXXXXX")
	build_vm_image "$scratch" || status=$?
	((status != 0)) || [[ -d $VM_IMAGE ]] || mv -T "$scratch/image" "$VM_IMAGE" || status=$?
	rm -rf "$scratch"
	return "$status"
}

# boot_vm FOLDER ACCELERATOR SECONDS: runs FOLDER/command, and leaves FOLDER/status if that ends.
# The guest sees the host's files read-only, and has no network.
boot_vm() {
	local cpu=qemu64
	[[ $2 != kvm ]] || cpu=host
	rm -f "$1/status"
	timeout --foreground --kill-after 5 "$3" qemu-system-x86_64 \
		-accel "$2" -cpu "$cpu" -smp 2 -m 3072 -nodefaults -nic none -display none -no-reboot \
		-kernel "$VM_IMAGE/vmlinuz" -initrd "$VM_IMAGE/initramfs" \
		-append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests job=\"$1\"" \
		-serial "file:$1/console" -serial stdio -serial "file:$1/status" \
		-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
		</dev/null
}

# /dev/kvm can be there and still not run a guest, as in some nested machines. Finding that out
# takes a while, so it is remembered until the host restarts.
kvm_works() {
	local verdict
	verdict=$VM_IMAGE/no-kvm-$(</proc/sys/kernel/random/boot_id)
	[[ -w /dev/kvm && ! -e $verdict ]] || return
	echo true >"$1/command"
	boot_vm "$1" kvm "$VM_PROBE_SECONDS" >/dev/null 2>&1 && grep -qs '^0' "$1/status" && return
	: >"$verdict"
	return 1
}

# vm_command COMMAND...: a script that runs it as this shell would, on a slow machine.
vm_command() {
	local name
	for name in $(compgen -e); do
		case $name in
		PATH | LD_LIBRARY_PATH | TENSORFS_* | CMOCKA_* | *SAN_OPTIONS)
			printf 'export %s=%q\n' "$name" "${!name}"
			;;
		esac
	done
	echo "export TENSORFS_TEST_RDMA=rxe0,rxe1 TENSORFS_TEST_RDMA_LINK=roce1 TENSORFS_TEST_SLOW=1"
	printf 'export TENSORFS_TEST_PATIENCE=%q\n' "${TENSORFS_TEST_PATIENCE:-40}"
	printf 'cd %q && exec' "$PWD"
	printf ' %q' "$@"
	echo
}

# Emulation gets one thread. With one for each CPU, a CPU can run code that the guest's kernel has
# just patched on the other, and the kernel then panics.
run_in_vm() {
	local folder accelerator=tcg,thread=single status limit=${TENSORFS_VM_SECONDS:-900}
	prepare_vm || return
	folder=$(mktemp -d "$CACHE/run.XXXXXX")
	! kvm_works "$folder" || accelerator=kvm
	vm_command "$@" >"$folder/command"
	boot_vm "$folder" "$accelerator" "$limit" || true
	status=$(tr -cd 0-9 <"$folder/status") || true
	if [[ -z $status ]]; then
		echo "The virtual machine failed, or took more than $limit s. Its console:" >&2
		tail -n 40 "$folder/console" >&2
	fi
	rm -rf "$folder"
	return "${status:-124}"
}

# run_with_rdma COMMAND...
#
# TENSORFS_TEST_RDMA names the devices for the command; set it to choose among this host's. In the
# virtual machine, only $TMPDIR is writable, and both of the command's outputs arrive as one.
run_with_rdma() {
	local devices=${TENSORFS_TEST_RDMA:-$(host_rdma_devices)}
	if [[ -n $devices ]]; then
		TENSORFS_TEST_RDMA=$devices "$@"
	else
		run_in_vm "$@"
	fi
}
