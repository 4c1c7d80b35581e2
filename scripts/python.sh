#!/bin/sh
# Usage: scripts/python.sh PACKAGE==VERSION
# Prints the `bin` directory of a virtual environment with the package, creating it on first use. Needs Python 3.12 or later.
set -eu
. "$(dirname "$0")/env.sh"

venv=$cache/python-$(echo "$1" | tr -s = -)

if [ ! -e "$venv/installed" ]; then
  python=
  for candidate in python3 python3.12 python3.13 python3.14 "$cache/python/bin/python"; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then python=$candidate; fi
  done
  if [ -z "$python" ]; then
    micromamba create --quiet --yes --prefix "$cache/python" --override-channels --channel conda-forge python=3.12 >&2
    python=$cache/python/bin/python
  fi
  "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet "$1" >&2
  touch "$venv/installed"
fi
echo "$venv/bin"
