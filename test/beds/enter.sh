#!/usr/bin/env bash
# Runs a command, as root, on a network of its own where the beds can be started. Removes it all afterwards.
set -euo pipefail
hosts=$(realpath "$(dirname "$0")/hosts.sh")

tools=$("$(dirname "$hosts")/install.sh")
eval "$tools"
kubernetes=$(dirname "$hosts")/kubernetes.sh

# Not under $TMPDIR, which may be too long for a socket's path.
folder=$(mktemp -d "${ALOFT_BEDS_TMP:-/tmp}/aloft-beds.XXXXXX")
export ALOFT_HOSTS_DIR=$folder/hosts TMPDIR=$folder/tmp
export ALOFT_K8S_DIR=$folder/kubernetes
mkdir "$TMPDIR"
network=

tear_down() {
  "$kubernetes" down
  # Whatever is still on the bed's network was started by the command.
  for process in /proc/[0-9]*; do
    if [[ $network && $(readlink "$process/ns/net" 2>/dev/null) == "$network" ]]; then
      kill -KILL "${process#/proc/}" 2>/dev/null || true
    fi
  done
  "$hosts" down
  rm -rf --one-file-system "$folder"
}
trap tear_down EXIT
trap 'exit 130' INT TERM

"$hosts" up 0
bed_network=$("$hosts" run readlink /proc/self/ns/net)
[[ $bed_network != "$(readlink /proc/self/ns/net)" ]] || { echo "The bed has no network of its own." >&2; exit 1; }
network=$bed_network

# In the background, so that a signal is acted on at once.
ALOFT_BED_NETWORK=$network "$hosts" run "$@" &
wait $!
