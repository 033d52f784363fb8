#!/usr/bin/env bash
# Installs SkyPilot for the side-by-side benchmark, and builds the pod image that suits it best.
#
#   install.sh FOLDER    afterwards: FOLDER/env/bin/{sky,python}, FOLDER/tools/bin, FOLDER/wheels and FOLDER/image.tar
#
# Needs root, Debian 12, micromamba and the Kubernetes bed's packages. Each part is kept until its recipe changes.
set -euo pipefail

SELF=$(realpath "${BASH_SOURCE[0]}")
DIR=$(realpath -m "${1:?usage: install.sh FOLDER}")
VERSION=0.14.1
IMAGE=localhost/aloft/peer:bench
IMAGE_PACKAGES=apt,sudo,openssh-server,rsync,curl,wget,netcat-openbsd,gcc,patch,pciutils,fuse3,git,procps,libstdc++6
RUNTIME_PACKAGES=("skypilot[kubernetes,remote]==$VERSION" "ray[default]==2.9.3" "setuptools<70" "click<8.3.0")

export UV_NATIVE_TLS=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never

conda_environment() { micromamba create -y --override-channels -c conda-forge "$@"; }

install_tools() {
  conda_environment -p "$DIR/tools" python=3.11 uv
  (cd "$DIR/tools" && apt-get download netcat-openbsd && dpkg-deb -x netcat-openbsd*.deb netcat)
  ln -s ../netcat/bin/nc.openbsd "$DIR/tools/bin/nc"
}

install_env() {
  "$DIR/tools/bin/uv" venv --seed --python "$DIR/tools/bin/python" "$DIR/env"
  # Without bytecode SkyPilot is up to three times slower.
  "$DIR/tools/bin/uv" pip install --compile-bytecode --python "$DIR/env/bin/python" "skypilot[aws,kubernetes]==$VERSION"
  # It checks on managed jobs only while it can reach the internet, so the benchmark's copy skips that test.
  local changed
  changed=$(echo "$DIR"/env/lib/python*/site-packages/sky/backends/backend_utils.py)
  cat >>"$changed" <<'PYTHON'


def check_network_connection():
    pass


async def async_check_network_connection():
    pass
PYTHON
  "$DIR/env/bin/python" -m compileall -q "$changed"
}

# Before its first launch SkyPilot builds a wheel of itself, for which pip fetches these.
install_wheels() { "$DIR/env/bin/python" -m pip download --dest "$DIR/wheels" setuptools wheel; }

# Runs in a mount namespace of its own, with the image's /root in place, because an environment remembers its path.
install_runtime() {
  cd "$DIR/image"
  mount --bind root/root /root
  /root/.local/bin/uv venv --seed --python /root/python/bin/python /root/skypilot-runtime
  /root/.local/bin/uv pip install --compile-bytecode --python /root/skypilot-runtime/bin/python "${RUNTIME_PACKAGES[@]}"
}

install_image() {
  local mirror
  mkdir "$DIR/image"
  cd "$DIR/image"
  # shellcheck disable=SC2016 # $(REPO_URI) is apt's syntax
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p)
  unshare --mount mmdebstrap --mode=root --variant=essential --include="$IMAGE_PACKAGES" \
    --dpkgopt='path-exclude=/usr/share/'{doc,man,info,locale}'/*' --dpkgopt=force-unsafe-io \
    bookworm root "deb $mirror bookworm main"
  conda_environment --always-copy -p "$PWD/root/root/python" --relocate-prefix /root/python python=3.10
  install -D "$DIR/tools/bin/uv" root/root/.local/bin/uv
  unshare --mount bash "$SELF" "$DIR" runtime

  tar -C root -cf layer.tar .
  cat >config.json <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Cmd": ["bash"], "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "UV_OFFLINE=1"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$IMAGE\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
  tar -cf "$DIR/image.tar" manifest.json config.json layer.tar
  cd "$DIR"
  rm -rf --one-file-system image
}

# ensure PART WANTED: install the part unless it was last installed with the same contents.
ensure() {
  [[ $(cat "$DIR/$1.installed" 2>/dev/null) == "$2" ]] && return
  echo "Installing SkyPilot's $1 into $DIR (log: $1.log)" >&2
  rm -rf --one-file-system "${DIR:?}/$1" "$DIR/$1.installed"
  bash "$SELF" "$DIR" "$1" 9>&- >"$DIR/$1.log" 2>&1 || { tail -n 20 "$DIR/$1.log" >&2; exit 1; }
  echo "$2" >"$DIR/$1.installed"
}

if (($# > 1)); then
  "install_$2"
  exit
fi

# Parts get deleted, so only use a folder that is empty or already this script's.
mkdir -p "$DIR"
if [[ ! -O $DIR || (! -e $DIR/aloft-peer.lock && -n $(ls -A "$DIR")) ]]; then
  echo "$DIR holds other files. Set ALOFT_PEER_DIR to an empty folder." >&2
  exit 1
fi
exec 9>"$DIR/aloft-peer.lock"
flock 9
ensure tools "python=3.11 uv netcat-openbsd"
ensure env "$VERSION"
ensure wheels "setuptools wheel"
ensure image "$IMAGE_PACKAGES ${RUNTIME_PACKAGES[*]}"
