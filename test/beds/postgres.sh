#!/usr/bin/env bash
# Fetches PostgreSQL from conda-forge, unless it is there, and prints the folder of its programs. Needs micromamba.
set -euo pipefail

PACKAGE=postgresql=17
TOOLS=${ALOFT_POSTGRES_TOOLS:-/var/tmp/aloft-postgres}

# It refuses to run as root, so another user must be able to read it.
umask 022
mkdir -p "$TOOLS"
exec 9>"$TOOLS/lock"
flock 9
if [[ $(cat "$TOOLS/installed" 2>/dev/null) != "$PACKAGE" ]]; then
  rm -rf "$TOOLS/conda"
  micromamba create -q -y -p "$TOOLS/conda" --override-channels -c conda-forge "$PACKAGE" >&2
  echo "$PACKAGE" >"$TOOLS/installed"
fi
echo "$TOOLS/conda/bin"
