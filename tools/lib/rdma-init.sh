#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the virtual machine that rdma.sh boots. It makes the host's files its root,
# joins two Soft-RoCE devices by a veth pair, and runs $job/command, which the kernel's command line
# names. The second serial port carries the output, and the third the exit status.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

enter_host() {
	/bin/busybox --install -s /bin
	for module in /modules/*.ko; do
		insmod "$module"
	done
	mkdir /host
	mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
	mount -t proc proc /host/proc
	mount -t sysfs sysfs /host/sys
	mount -t devtmpfs devtmpfs /host/dev
	mkdir /host/dev/shm
	mount -t tmpfs tmpfs /host/dev/shm
	ln -s /proc/self/fd /host/dev/fd
	cp /bin/busybox /init /host/dev/shm/
	# The host's shell, since that of busybox would prefer its own ip, which cannot name a peer.
	exec switch_root /host /bin/sh /dev/shm/init inside
}

add_device() {
	ip address add "10.77.0.$(($1 + 1))/24" dev "roce$1"
	ip link set "roce$1" mtu 9000 up
	# Both ends are in one namespace, so each receives packets from an address of its own host.
	echo 1 >"/proc/sys/net/ipv4/conf/roce$1/accept_local"
	rdma link add "rxe$1" type rxe netdev "roce$1"
}

[ "${1-}" = inside ] || enter_host
ip link set lo up
ip link add roce0 type veth peer name roce1
add_device 0
add_device 1
chmod 666 /dev/fuse /dev/infiniband/*
# shellcheck disable=SC3045 # dash and bash have it
ulimit -l unlimited

exec 3<>/dev/ttyS1
stty raw <&3
{
	status=0
	TMPDIR=/dev/shm HOME=/dev/shm /bin/bash "${job:?}/command" </dev/null 2>&1 3>&- || status=$?
	echo "$status" >/dev/shm/status
} | cat >&3
# Closing a serial port waits until it has sent everything.
exec 3>&-
cat /dev/shm/status >/dev/ttyS2
/dev/shm/busybox reboot -f
