#!/bin/sh
# Installs scripts/tools/ in the cache on first use, and prints the installation directory.
set -eu
. "$(dirname "$0")/env.sh"

tools=$cache/tools-$(cat "$root"/scripts/tools/* | cksum | cut -d' ' -f1)
if [ ! -d "$tools" ]; then
  echo "Installing the build and test tools in $tools" >&2
  mkdir -p "$cache"
  staging=$(mktemp -d "$cache/staging.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  cp "$root"/scripts/tools/* "$staging"
  (cd "$staging" && npm ci --prefix . --global=false --dry-run=false --ignore-scripts --no-audit --no-fund --loglevel=error) >&2
  [ -d "$tools" ] || mv "$staging" "$tools"
fi
echo "$tools"
