#!/usr/bin/env bash
# Installs Debian's Chromium and a font for it, unless they are there, and prints its path.
set -euo pipefail

PACKAGES=(chromium fonts-liberation)

installed=$(dpkg-query -Wf '${db:Status-Status}\n' "${PACKAGES[@]}" 2>/dev/null | grep -cx installed) || true
if ((installed < ${#PACKAGES[@]})); then
  apt-get -o DPkg::Lock::Timeout=600 update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -y -qq \
    --no-install-recommends "${PACKAGES[@]}" >&2
fi
command -v chromium
