#!/usr/bin/env bash
# Runs a command, as root, with no route out and no sight of other processes: SkyPilot's server has a fixed port, and
# `sky api stop` ends processes by name. The command may start the Kubernetes bed. All of it is removed afterwards.
set -euo pipefail
kubernetes=$(realpath "$(dirname "$0")/../../test/beds/kubernetes.sh")

if [[ $1 == --inside ]]; then
  ip link set lo up
  ALOFT_BED_NETWORK=$(readlink /proc/self/ns/net)
  export ALOFT_BED_NETWORK
  # As the namespace's first process this shell reaps orphans, and its end is the end of all the rest.
  "${@:2}"
  exit
fi

# Not under $TMPDIR, which may be too long for a socket's path.
folder=$(mktemp -d /tmp/aloft-peer.XXXXXX)
export ALOFT_K8S_DIR=$folder/kubernetes TMPDIR=$folder/tmp
mkdir "$TMPDIR"
namespace=

tear_down() {
  trap '' INT TERM
  if [[ $namespace ]]; then { kill -KILL "$namespace" && wait "$namespace"; } 2>/dev/null || true; fi
  # The node has ended with the namespace, and its number means nothing out here. This removes its cgroups.
  rm -f "$ALOFT_K8S_DIR/run/node.pid"
  "$kubernetes" down
  rm -rf --one-file-system "$folder"
}
trap tear_down EXIT
trap 'exit 130' INT TERM

# In the background, so that a signal is acted on at once.
unshare --net --pid --fork --kill-child --mount-proc bash "$0" --inside "$@" &
namespace=$!
status=0
wait "$namespace" || status=$?
namespace=
exit "$status"
