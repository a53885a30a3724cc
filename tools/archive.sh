#!/usr/bin/env bash
# Packs a binary for release, with its kubectl plugin name and the licence.
set -euo pipefail
binary=$1
mkdir -p "$2"
out=$(realpath "$2")
name=$("$binary" --version | tr ' ' -)-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/$name"
cp "$binary" "$(dirname "$0")"/../{LICENSE,README.md} "$scratch/$name"
ln -s lifeboat "$scratch/$name/kubectl-lifeboat"
tar -czf "$out/$name.tar.gz" -C "$scratch" "$name"
(cd "$out" && shasum -a 256 "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
