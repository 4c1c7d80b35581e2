#!/bin/sh
# Writes one tarball to dist/, with the binaries of all four platforms. AEGIS_BINARIES names a directory of binaries that
# were built elsewhere, to pack instead of cross-building.
set -eu
. "$(dirname "$0")/env.sh"
cd "$root"

max_binary_bytes=12000000 # The host copies every binary at each load of the plugin.
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

tools=$(sh scripts/tools.sh)
node "$tools/bundle.js" vendor
tar -xzf "$staging/$(AEGIS_PREBUILT=1 npm pack --ignore-scripts --silent --pack-destination "$staging" | tail -n 1)" -C "$staging"
rm -f "$staging"/package/*.node

for platform in linux-x64 linux-arm64 darwin-arm64 darwin-x64; do
  name=aegis.$platform.node
  if [ -n "${AEGIS_BINARIES:-}" ]; then binary=$AEGIS_BINARIES/$name; else binary=$(sh scripts/cross.sh $platform); fi
  byte_count=$(wc -c <"$binary")
  echo "$name: $byte_count bytes"
  [ "$byte_count" -lt $max_binary_bytes ] || { echo "$name has $byte_count bytes; it must have fewer than $max_binary_bytes" >&2 && exit 1; }
  cp "$binary" "$staging/package/$name"
done

tarball=dist/$(basename "$staging"/*.tgz)
mkdir -p dist
COPYFILE_DISABLE=1 tar -czf "$tarball" -C "$staging" package
echo "$tarball"
