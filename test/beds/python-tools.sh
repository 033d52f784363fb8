#!/usr/bin/env bash
# What the tests of Python's tools serve to nodes from their own mirror. Needs root, Debian 12 and micromamba.
#
#   python-tools.sh install   fetch it, unless it is there
#   python-tools.sh packages  name the Debian package that this installs
#   python-tools.sh folder    print where it is: wheels/, apt/ and miniforge.sh
set -euo pipefail

WHEELS=(uv==0.9.5 'ray[default]==2.50.1' six==1.16.0 pip==25.2)
CONSTRUCTOR=constructor=3.14.0
TOOLS=${ALOFT_PYTHON_TOOLS:-/var/tmp/aloft-python-tools}
VENV_PACKAGE=python3.11-venv

# The bed's hosts have this machine's Python, and only the very same version of the package fits that.
repack_venv_package() {
  mkdir -p -m 755 apt build/deb/DEBIAN
  dpkg-query --status "$VENV_PACKAGE" | grep -v '^Status:' >build/deb/DEBIAN/control
  cp -r --parents /usr/lib/python3.11/ensurepip build/deb
  dpkg-deb --build build/deb apt/venv.deb
  {
    dpkg-deb --field apt/venv.deb
    echo "Filename: ./venv.deb"
    echo "Size: $(stat -c %s apt/venv.deb)"
    echo "SHA256: $(sha256sum <apt/venv.deb | cut -d' ' -f1)"
  } >apt/Packages
}

fetch_wheels() {
  /usr/bin/python3 -m venv build/venv
  build/venv/bin/pip download -q --only-binary :all: -d wheels "${WHEELS[@]}"
}

# Miniforge is in no package registry, so this makes its like: the same program packs conda-forge's conda.
build_miniforge() {
  micromamba create -q -y -p "$PWD/build/constructor" --override-channels -c conda-forge "$CONSTRUCTOR"
  cat >build/construct.yaml <<'YAML'
name: Miniforge3
version: "0"
installer_filename: miniforge.sh
channels:
  - conda-forge
specs:
  - python 3.12.*
  - conda
  - pip
write_condarc: true
keep_pkgs: true
YAML
  HOME=$PWD/build build/constructor/bin/constructor --conda-exe "$(type -P micromamba)" \
    --cache-dir build/cache --output-dir . build >build/log 2>&1 || { cat build/log >&2; exit 1; }
}

wanted() { echo "${WHEELS[*]} $CONSTRUCTOR $(dpkg-query -Wf '${Version}' python3.11 2>/dev/null)"; }
is_installed() { [[ $(cat "$TOOLS/installed" 2>/dev/null) == "$(wanted)" ]]; }

case ${1-} in
  install)
    mkdir -p "$TOOLS"
    exec 9>"$TOOLS/lock"
    flock 9
    is_installed && exit
    "$(dirname "$0")/apt.sh" "$VENV_PACKAGE"
    rm -rf "$TOOLS/installed" "$TOOLS/files"
    mkdir -p "$TOOLS/files/build"
    cd "$TOOLS/files"
    repack_venv_package
    fetch_wheels
    build_miniforge
    rm -rf build tmp
    wanted >"$TOOLS/installed"
    ;;
  packages) echo "$VENV_PACKAGE" ;;
  folder)
    is_installed || { echo "The tools are not fetched. Run: $0 install" >&2; exit 1; }
    echo "$TOOLS/files"
    ;;
  *)
    echo "Usage: $0 install|packages|folder" >&2
    exit 2
    ;;
esac
