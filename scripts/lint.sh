#!/bin/sh
# Runs rustfmt, clippy and ESLint on all code, and tsc on the shipped JavaScript. A failure does not stop the next tool.
set -eu
. "$(dirname "$0")/env.sh"
cd "$root"
tools=$(sh scripts/tools.sh)

status=0
cargo fmt --all --check || status=1
cargo fmt --manifest-path fuzz/Cargo.toml --check || status=1
NODE_PATH=$tools/node_modules "$tools/node_modules/.bin/eslint" --max-warnings 0 || status=1

# tsconfig.json cannot name the cache, so a temporary project adds the paths of the type declarations.
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cat >"$project/tsconfig.json" <<JSON
{
  "extends": "$root/tsconfig.json",
  "compilerOptions": { "typeRoots": ["$tools/node_modules/@types"], "paths": { "#mcp-sdk": ["$tools/mcp-sdk.js"] } }
}
JSON
"$tools/node_modules/.bin/tsc" --project "$project" || status=1

sync_fuzz_lockfile
node scripts/declarations.js --check || status=1
cargo clippy --locked --workspace --all-targets -- -D warnings || status=1
cargo clippy --manifest-path fuzz/Cargo.toml -- -D warnings || status=1
exit $status
