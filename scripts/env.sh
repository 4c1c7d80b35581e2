# shellcheck shell=sh disable=SC2034
# Sourced by the other scripts. OpenClaw copies a plugin's whole directory, so tools and build output go in $cache.
root=$(cd "$(dirname "$0")/.." && pwd)
cache=${AEGIS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/openclaw-aegis-signer}

# One directory per checkout: Cargo compares modification times, so it would accept another checkout's later build.
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target/$(printf %s "$root" | cksum | cut -d' ' -f1)}"
export CARGO_BUILD_BUILD_DIR="${CARGO_BUILD_BUILD_DIR:-$CARGO_TARGET_DIR}"

# Lets curve25519-dalek verify signatures with AVX-512 when it detects support at run time.
x64_flags='--cfg=curve25519_dalek_backend="avx512"'

# Lower inlining thresholds make the binary smaller.
addon_flags='-Cllvm-args=-inline-threshold=50 -Cllvm-args=-inlinehint-threshold=150'

# Gives fuzz/, which is outside the workspace, the workspace's dependency versions. Cargo then adds the fuzzer's.
sync_fuzz_lockfile() {
  [ -n "$(find "$root/fuzz/Cargo.lock" -newer "$root/Cargo.lock" 2>/dev/null)" ] || cp "$root/Cargo.lock" "$root/fuzz/"
}
