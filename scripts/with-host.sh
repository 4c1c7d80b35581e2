#!/bin/sh
# Usage: scripts/with-host.sh COMMAND...
# Runs a command with OpenClaw and the Node that it needs first on PATH, installing both on first use. Where the system
# allows it, the command gets its own network namespace, with only a loopback interface.
set -eu
. "$(dirname "$0")/env.sh"

openclaw_version=2026.9.6
node_version=24
host_directory=$cache/openclaw-$openclaw_version

if [ ! -e "$host_directory/installed" ]; then
  echo "Installing OpenClaw $openclaw_version and Node $node_version in $host_directory" >&2
  mkdir -p "$host_directory"
  echo '{ "private": true, "allowScripts": { "node": true, "openclaw": true } }' >"$host_directory/package.json"
  # In two steps, because OpenClaw's preinstall script refuses an older Node.
  (cd "$host_directory" && npm install --prefix . --no-audit --no-fund --loglevel=error "node@$node_version") >&2
  (cd "$host_directory" && PATH=$host_directory/node_modules/node/bin:$PATH npm install --prefix . --no-audit --no-fund --loglevel=error --save-exact "openclaw@$openclaw_version") >&2
  touch "$host_directory/installed"
fi

# Installing the tools needs the network, so it precedes the isolation.
sh "$root/scripts/tools.sh" >/dev/null

export AEGIS_TEST_HOST="$host_directory" PATH="$host_directory/node_modules/.bin:$PATH:/usr/sbin:/sbin"

unshare_command="unshare --net"
[ "$(id -u)" = 0 ] || unshare_command="$unshare_command --map-root-user"
if $unshare_command ip link set lo up 2>/dev/null; then
  exec $unshare_command sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "Cannot create a network namespace: OpenClaw listens on loopback, with its update checks and telemetry disabled." >&2
exec "$@"
