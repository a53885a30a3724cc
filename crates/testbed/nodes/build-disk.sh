#!/usr/bin/env bash
# Usage: build-disk.sh FOLDER KUBERNETES_BIN
# Makes FOLDER/{disk.raw,vmlinuz,initrd}, and FOLDER/bin with QEMU and ip, from Debian's packages. It installs none of them.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
out=$1 kubernetes=$2
work=$out/work

if [ "$(uname -m)" != x86_64 ] || ! grep -qs '^ID=debian' /etc/os-release; then
  echo "The machines are made from Debian's amd64 packages: run this on Debian, or in a privileged debian:bookworm container." >&2
  exit 1
fi

# An empty status file makes apt fetch every dependency, whatever the host has.
private_apt() {
  local program=$1
  shift
  "$program" -qq -o "Dir::State::lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work/cache" \
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true "$@"
}

unpack() {
  local root=$1 package folder
  for folder in bin sbin lib lib64; do
    mkdir -p "$root/usr/$folder"
    ln -sfn "usr/$folder" "$root/$folder"
  done
  for package in "$work"/cache/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink --exclude=./usr/share/{doc,man,locale} -C "$root"
    rm "$package"
  done
}

fetch() {
  private_apt apt-get install --download-only --no-install-recommends --yes "$@"
}

# The programs run with their own loader, since the host's may not fit their C library.
wrap() {
  local libraries=$out/host/usr/lib/x86_64-linux-gnu
  printf '#!/bin/sh\nQEMU_MODULE_DIR="%s" MKE2FS_CONFIG="%s" exec "%s" --library-path "%s" "%s" %s "$@"\n' \
    "$libraries/qemu" "$out/host/etc/mke2fs.conf" "$libraries/ld-linux-x86-64.so.2" "$libraries" "$out/host/$1" "${2-}" \
    >"$out/bin/$(basename "$1")"
  chmod +x "$out/bin/$(basename "$1")"
}

busybox() {
  local libraries=$root/usr/lib/x86_64-linux-gnu
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$root/usr/bin/busybox" "$@"
}

# The kernel's only built-in disk driver is NVMe's, which gives up a disk that is slow to answer. virtio's waits.
make_initrd() {
  local modules=usr/lib/modules/$1 early=$work/initrd
  mkdir -p "$early"/{dev,root}
  (cd "$root" && cp --parents --dereference --target-directory "$early" usr/bin/busybox lib64/ld-linux-x86-64.so.2 \
    usr/lib/x86_64-linux-gnu/lib{c.so.6,resolv.so.2} "$modules"/modules.dep "$modules"/kernel/drivers/{virtio/*,block/virtio_blk.*})
  ln -s usr/lib "$early/lib"
  cat >"$early/init" <<'END'
#!/usr/bin/busybox sh
busybox modprobe -a virtio_pci virtio_blk && busybox mount -t devtmpfs none /dev && busybox mount -t ext4 /dev/vdb /root &&
  exec busybox switch_root /root /lib/systemd/systemd
END
  chmod +x "$early/init"
  (cd "$early" && find . | busybox cpio -o -H newc) >"$out/initrd"
}

rm -rf "$work" "$out/host" "${out:?}/bin" "$out/disk.raw"
mkdir -p "$work"/{lists/partial,cache/archives/partial} "$out/bin"
# The rest of the host's sources are not needed, so one that is down does not matter.
private_apt apt-get update || true

fetch qemu-system-x86 qemu-utils seabios iproute2 e2fsprogs kmod
unpack "$out/host"
wrap usr/bin/qemu-system-x86_64 "-L \"$out/host/usr/share/qemu\" -L \"$out/host/usr/share/seabios\""
wrap usr/bin/qemu-img
wrap usr/bin/ip
wrap usr/sbin/mke2fs
ln -sf ../bin/kmod "$out/host/usr/sbin/depmod"
wrap usr/sbin/depmod

root=$work/root
fetch systemd dbus busybox kmod mount iptables containerd runc containernetworking-plugins
kernel=$(private_apt apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
(cd "$work/cache/archives" && private_apt apt-get download "$kernel")
unpack "$root"
mv "$root"/boot/vmlinuz-* "$out/vmlinuz"
"$out/bin/depmod" -b "$root" "${kernel#linux-image-}"
make_initrd "${kernel#linux-image-}"

# What the packages' own scripts would have done.
for applet in $(busybox --list); do
  [ -e "$root/usr/bin/$applet" ] || [ -L "$root/usr/sbin/$applet" ] || [ -e "$root/usr/sbin/$applet" ] ||
    ln -sf busybox "$root/usr/bin/$applet"
done
for name in {iptables,ip6tables}{,-save,-restore}; do
  ln -sf xtables-nft-multi "$root/usr/sbin/$name"
done
mkdir -p "$root"/{dev,proc,sys,run,tmp,root,var/log,var/tmp}
ln -sfn /run "$root/var/run"
printf 'root:x:0:0::/root:/bin/sh\nmessagebus:x:100:100::/:/bin/false\n' >"$root/etc/passwd"
printf 'root:x:0:\nmessagebus:x:100:\n' >"$root/etc/group"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
touch "$root"/etc/{machine-id,resolv.conf}
# A container that outlives its kubelet would hold a shutdown up for 90 s.
printf '[Manager]\nDefaultTimeoutStopSec=5s\n' >"$root/etc/systemd/system.conf"

install -m 755 "$kubernetes"/{kubelet,kube-proxy} "$root/usr/bin/"
install -m 644 "$here/node.service" "$root/etc/systemd/system/"
"$out/bin/mke2fs" -q -t ext4 -E root_owner=0:0,lazy_itable_init=0 -d "$root" "$out/disk.new" 4G
mv "$out/disk.new" "$out/disk.raw"
rm -rf "$work"
