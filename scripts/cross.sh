#!/bin/sh
# Usage: scripts/cross.sh [--debug] PLATFORM...
# Cross-builds the addon and prints each binary's path. Windows is only type-checked, since linking needs Microsoft's
# libraries. Installs its toolchain in the cache: Zig as the C compiler and linker, and Rust's standard libraries.
set -eu
. "$(dirname "$0")/env.sh"
cd "$root"

profile=release output_directory=release
if [ "${1:-}" = --debug ]; then
  profile=dev output_directory=debug
  shift
fi

get_target_triple() {
  case $1 in
  linux-x64) echo x86_64-unknown-linux-gnu ;;
  linux-arm64) echo aarch64-unknown-linux-gnu ;;
  darwin-x64) echo x86_64-apple-darwin ;;
  darwin-arm64) echo aarch64-apple-darwin ;;
  win32-x64) echo x86_64-pc-windows-msvc ;;
  *) echo "unknown platform $1: use linux-x64, linux-arm64, darwin-x64, darwin-arm64 or win32-x64" >&2 && return 2 ;;
  esac
}

zig_version=0.17.1 zigbuild_version=0.24.1
linker_venv=$cache/zig-$zig_version-$zigbuild_version
if [ ! -x "$linker_venv/bin/cargo-zigbuild" ]; then
  python3 -m venv "$linker_venv"
  "$linker_venv/bin/pip" install --quiet "ziglang==$zig_version" "cargo-zigbuild==$zigbuild_version" >&2
fi
export PATH="$linker_venv/bin:$PATH"

# conda-forge has the minimum supported Rust version for every target, so a cross build also tests that version.
rust_version=1.94.0
if command -v micromamba >/dev/null; then
  toolchain=$cache/rust-$rust_version
  if [ ! -x "$toolchain/bin/cargo" ]; then
    for platform in linux-x64 linux-arm64 darwin-x64 darwin-arm64 win32-x64; do echo "rust-std-$(get_target_triple $platform)=$rust_version"; done |
      xargs micromamba create --quiet --yes --prefix "$toolchain" --override-channels --channel conda-forge "rust=$rust_version" >&2
  fi
  export PATH="$toolchain/bin:$PATH"
else
  for platform; do rustup target add "$(get_target_triple "$platform")" >&2; done
fi

export CARGO_TARGET_DIR="$CARGO_TARGET_DIR/cross" CARGO_BUILD_BUILD_DIR="$CARGO_BUILD_BUILD_DIR/cross"
# Keeps this machine's paths out of the binaries' panic messages.
remap_flag="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"

# Usage: build_addon TARGET_TRIPLE [RUSTFLAG]
build_addon() {
  case $1 in x86_64-*) flags="$remap_flag $x64_flags" ;; *) flags=$remap_flag ;; esac
  # shellcheck disable=SC2086 # addon_flags is a list.
  RUSTFLAGS="$flags${2:+ $2}" cargo-zigbuild rustc --locked --lib --crate-type cdylib --profile "$profile" --target "$1" -- $addon_flags
}

for platform; do
  target=$(get_target_triple "$platform")
  case $platform in
  linux-*)
    # glibc 2.28 is what Node 20 itself needs.
    build_addon "$target.2.28"
    echo "$CARGO_TARGET_DIR/$target/$output_directory/libaegis.so"
    ;;
  darwin-*)
    # Otherwise the binary needs macOS 15 and its install name is its build path.
    export MACOSX_DEPLOYMENT_TARGET=13.0
    build_addon "$target" -Clink-arg=-Wl,-install_name,@rpath/aegis.node
    echo "$CARGO_TARGET_DIR/$target/$output_directory/libaegis.dylib"
    ;;
  win32-*)
    # `cargo check` links nothing, so the dependencies' C code needs no compiler, and a stub for lib.exe creates empty archives.
    archiver_stub=$cache/lib-stub.sh
    cat >"$archiver_stub" <<'SH'
#!/bin/sh
for argument; do case $argument in -out:*) : >"${argument#-out:}" ;; esac; done
SH
    chmod +x "$archiver_stub"
    CC_x86_64_pc_windows_msvc=true AR_x86_64_pc_windows_msvc=$archiver_stub \
      cargo check --locked --workspace --all-targets --target "$target"
    ;;
  esac
done
