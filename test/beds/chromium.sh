#!/usr/bin/env bash
# Installs Debian's Chromium and a font for it, unless they are there, and prints its path. `packages` only names them.
set -euo pipefail

PACKAGES=(chromium fonts-liberation)

if [[ ${1-} == packages ]]; then
  printf '%s\n' "${PACKAGES[@]}"
else
  "$(dirname "$0")/apt.sh" "${PACKAGES[@]}" >&2
  command -v chromium
fi
