#!/usr/bin/env bash
# Compares SkyPilot's commands, flags and schemas with Aloft's. Fails on a difference that docs/migrating.md lacks.
set -euo pipefail
cd "$(dirname "$0")/../.."
peer=${ALOFT_PEER_DIR:-/var/tmp/aloft-peer}
bash bench/peer/install.sh "$peer"

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
unshare --net env HOME="$home" SKYPILOT_DISABLE_USAGE_COLLECTION=1 AWS_EC2_METADATA_DISABLED=true NO_GCE_CHECK=true \
  "$peer/env/bin/python" bench/peer/surface.py >"$home/surface.json"
node bench/peer/surface.mjs <"$home/surface.json"
