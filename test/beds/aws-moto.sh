#!/usr/bin/env bash
# moto, the AWS emulator. Needs micromamba.
#
#   aws-moto.sh install   fetch it from conda-forge, unless it is there
#   aws-moto.sh serve     run it on a free port of the loopback, which it prints on stderr
set -euo pipefail

PACKAGE=moto=5.1.22
TOOLS=${ALOFT_MOTO_TOOLS:-/var/tmp/aloft-moto}

is_installed() { [[ $(cat "$TOOLS/installed" 2>/dev/null) == "$PACKAGE" ]]; }

case ${1-} in
  install) "$(dirname "$0")/conda.sh" "$PACKAGE" "$TOOLS" ;;
  serve)
    is_installed || { echo "moto is not installed. Run: $0 install" >&2; exit 1; }
    export MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION=1 MOTO_ENABLE_AMI_VALIDATION=1 PYTHONUNBUFFERED=1
    exec "$TOOLS/conda/bin/moto_server" -H 127.0.0.1 -p 0
    ;;
  *)
    echo "Usage: $0 install|serve" >&2
    exit 2
    ;;
esac
