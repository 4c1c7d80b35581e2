#!/bin/sh
# Builds the addon for this machine, beside index.js. `--debug`, or AEGIS_PROFILE=debug, compiles faster and runs slower.
# AEGIS_PREBUILT=1 keeps the existing binary: before npm 11, `npm pack` runs this even with --ignore-scripts.
set -eu
[ -z "${AEGIS_PREBUILT:-}" ] || exit 0
. "$(dirname "$0")/env.sh"
cd "$root"

case ${1:---${AEGIS_PROFILE:-release}} in
--release) profile=release output_directory=release ;;
--debug) profile=dev output_directory=debug ;;
*) echo "usage: $0 [--release | --debug]" >&2 && exit 2 ;;
esac

if ! command -v cargo >/dev/null; then
  echo "Building the addon needs Rust 1.94 or later, and cargo is not on PATH. Get it from https://rustup.rs" >&2
  exit 1
fi

platform=$(node -p 'process.platform + "-" + process.arch')
case $platform in
darwin-*) library=libaegis.dylib ;;
win32-*) library=aegis.dll ;;
*) library=libaegis.so ;;
esac

case $profile-$platform in release-*-x64) export RUSTFLAGS="${RUSTFLAGS:-} $x64_flags" ;; esac

# shellcheck disable=SC2086 # addon_flags is a list.
cargo rustc --locked --lib --crate-type cdylib --profile "$profile" -- $addon_flags

# Replaces the file by renaming, because overwriting a library crashes the processes that have loaded it.
cp "$CARGO_TARGET_DIR/$output_directory/$library" "aegis.$$.tmp"
mv "aegis.$$.tmp" "aegis.$platform.node"

# The tarball includes vendor/ and omits scripts/tools/.
if [ -d scripts/tools ]; then
  tools=$(sh scripts/tools.sh)
  node "$tools/bundle.js" vendor
fi
