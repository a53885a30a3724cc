#!/usr/bin/env bash
# Usage: image.sh PROGRAM NAME ARCHIVE
# Writes an OCI archive of a program and the libraries that it links, with no container engine. The same program and
# libraries always give the same bytes. The image is laid out as the Dockerfile's is.
set -euo pipefail
program=$1 name=$2 archive=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case $(uname -sm) in
  "Linux x86_64") architecture=amd64 ;;
  "Linux aarch64") architecture=arm64 ;;
  *) echo "An image takes this machine's libraries, so it can be made only on Linux, on amd64 or arm64." >&2 && exit 1 ;;
esac

pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=a+rX,go-w "$@"; }
digest() { sha256sum <"$1" | cut -d' ' -f1; }
# Stores a file as a blob, and prints the fields that refer to it.
store() {
  cp "$1" "$work/image/blobs/sha256/$(digest "$1")"
  echo "\"mediaType\": \"application/vnd.oci.image.$2\", \"digest\": \"sha256:$(digest "$1")\", \"size\": $(wc -c <"$1")"
}

entrypoint=/$(basename "$program")
mkdir -p "$work/root" "$work/image/blobs/sha256" "$(dirname "$archive")"
strip -o "$work/root$entrypoint" "$program"
for file in /etc/ssl/certs/ca-certificates.crt $(ldd "$program" 2>/dev/null | grep -o '/[^ ]*'); do
  cp --parents --dereference "$file" "$work/root"
done
pack --directory "$work/root" --file "$work/layer" .

# Lifeboat is the controller unless it is told otherwise, and glibc would keep its freed memory apart for each thread.
defaults=
if [ "$entrypoint" = /lifeboat ]; then defaults=', "Cmd": ["run"], "Env": ["MALLOC_ARENA_MAX=1"]'; fi
cat >"$work/config" <<END
{"architecture": "$architecture", "os": "linux", "config": {"User": "65532:65532", "Entrypoint": ["$entrypoint"]$defaults},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest "$work/layer")"]}}
END
cat >"$work/manifest" <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(store "$work/config" config.v1+json)}, "layers": [{$(store "$work/layer" layer.v1.tar)}]}
END
cat >"$work/image/index.json" <<END
{"schemaVersion": 2, "manifests": [{$(store "$work/manifest" manifest.v1+json),
 "annotations": {"io.containerd.image.name": "$name", "org.opencontainers.image.ref.name": "${name##*:}"}}]}
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/image/oci-layout"
pack --directory "$work/image" --file "$archive" blobs index.json oci-layout
