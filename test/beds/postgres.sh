#!/usr/bin/env bash
# Fetches PostgreSQL from conda-forge, unless it is there, and prints the folder of its programs. Needs micromamba.
set -euo pipefail

PACKAGE=postgresql=17
TOOLS=${ALOFT_POSTGRES_TOOLS:-/var/tmp/aloft-postgres}

"$(dirname "$0")/conda.sh" "$PACKAGE" "$TOOLS"
echo "$TOOLS/conda/bin"
