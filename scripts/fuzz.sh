#!/bin/sh
# Usage: scripts/fuzz.sh [--seeds] [TARGET...]
# Fuzzes each target of fuzz/src/bin for AEGIS_FUZZ_SECONDS (600). The corpus and each failing input are saved in the cache.
# --seeds runs each seed input once instead, on an uninstrumented debug build that reuses the tests' compiled dependencies.
set -eu
. "$(dirname "$0")/env.sh"
cd "$root"

seeds_only=false
if [ "${1:-}" = --seeds ]; then
  seeds_only=true
  shift
fi
# shellcheck disable=SC2046 # No target name contains a space.
[ $# -gt 0 ] || set -- $(basename -s .rs fuzz/src/bin/*.rs)
limit_flags="-max_len=16384 -timeout=10 -rss_limit_mb=1024"
sync_fuzz_lockfile

# shellcheck disable=SC2086 # limit_flags is a list.
if $seeds_only; then
  corpus=$(mktemp -d)
  trap 'rm -rf "$corpus"' EXIT
  cargo build --manifest-path fuzz/Cargo.toml
  run_target() {
    "$CARGO_TARGET_DIR/debug/$1" $limit_flags "$corpus/$1"/* >"$corpus/output" 2>&1 || { tail -n 60 "$corpus/output" && return 1; }
    echo "$1: $(grep -c '^Executed ' "$corpus/output") seed inputs passed"
  }
else
  corpus=$cache/fuzz
  fuzzer_version=0.13.2
  export PATH="$cache/cargo-fuzz-$fuzzer_version/bin:$PATH"
  command -v cargo-fuzz >/dev/null ||
    cargo install --locked --debug --root "$cache/cargo-fuzz-$fuzzer_version" "cargo-fuzz@$fuzzer_version"
  export CARGO_TARGET_DIR="$CARGO_TARGET_DIR/fuzz" CARGO_BUILD_BUILD_DIR="$CARGO_BUILD_BUILD_DIR/fuzz"
  run_target() {
    # The parsers are safe Rust, so they need no sanitizer, and so no nightly compiler.
    cargo fuzz run --sanitizer none --codegen-units 16 "$1" "$corpus/$1" -- $limit_flags \
      -artifact_prefix="$corpus/$1-" -max_total_time="${AEGIS_FUZZ_SECONDS:-600}" -print_final_stats=1
  }
fi

node fuzz/seed.js "$corpus"
status=0
for target; do run_target "$target" || status=1; done
exit $status
