#!/usr/bin/env bash
# Fetches rclone from conda-forge, unless it is there, and prints its path. Needs micromamba.
set -euo pipefail

PACKAGE=rclone=1.73.3
TOOLS=${ALOFT_RCLONE_TOOLS:-/var/tmp/aloft-rclone}

"$(dirname "$0")/conda.sh" "$PACKAGE" "$TOOLS"
echo "$TOOLS/conda/bin/rclone"
