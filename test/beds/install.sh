#!/usr/bin/env bash
# Installs what the beds need, unless it is there. Needs root, Debian 12 and micromamba.
#
#   install.sh                    everything, and print the variables that say where it is, as shell exports
#   install.sh debian             only Debian's packages. The rest changes none of the system's programs,
#                                 so other tests can run while it is fetched
set -euo pipefail
cd "$(dirname "$0")"

install_packages() {
  local script packages=()
  for script in hosts slurm kubernetes python-tools chromium; do
    mapfile -t -O "${#packages[@]}" packages < <("./$script.sh" packages)
    wait $!
  done
  ./apt.sh "${packages[@]}"
}

# locate VARIABLE COMMAND..: the command installs a tool, and prints where.
locate() {
  local place
  place=$("${@:2}")
  printf 'export %s=%q\n' "$1" "$place"
}

install_kubernetes() (
  ALOFT_K8S_DIR=$(mktemp -d /tmp/aloft-k8s-install.XXXXXX)
  trap 'rm -rf "$ALOFT_K8S_DIR"' EXIT
  export ALOFT_K8S_DIR
  ./kubernetes.sh install
)

if [[ ${1-} == debian ]]; then
  install_packages
  exit
fi

{
  install_packages
  install_kubernetes
  ./aws-moto.sh install
  ./python-tools.sh install
} >&2
locate ALOFT_RCLONE ./rclone.sh
locate ALOFT_DOCKER ./docker.sh install
locate ALOFT_STORE_TOOLS ./stores.sh
locate ALOFT_POSTGRES ./postgres.sh
locate ALOFT_CHROMIUM ./chromium.sh
