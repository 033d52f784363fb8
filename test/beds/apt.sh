#!/usr/bin/env bash
# Installs the Debian packages that are named, unless they are all there. Needs root.
set -euo pipefail

missing=()
for package; do
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) =~ ^installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt-get -o DPkg::Lock::Timeout=600 update -qq
DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq \
  --no-install-recommends "${missing[@]}"
