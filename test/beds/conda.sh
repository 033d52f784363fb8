#!/usr/bin/env bash
# conda.sh PACKAGE FOLDER: fetches a package from conda-forge into FOLDER/conda, unless it is there. Needs micromamba.
set -euo pipefail
package=$1 folder=$2

# PostgreSQL refuses to run as root, so another user must be able to read it.
umask 022
mkdir -p "$folder"
exec 9>"$folder/lock"
flock 9
[[ $(cat "$folder/installed" 2>/dev/null) == "$package" ]] && exit
rm -rf "$folder/conda"
micromamba create -q -y -p "$folder/conda" --override-channels -c conda-forge "$package" >&2
echo "$package" >"$folder/installed"
