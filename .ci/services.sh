# Installs and starts the real parts that the tests drive. Source it from bash, as root, on Debian
# or Ubuntu, with micromamba on PATH:
#   . .ci/services.sh && install_tools && start_engine && provide_images
# and call stop_engine when done.

TOOLS="${XDG_CACHE_HOME:-$HOME/.cache}/ci-evals-test-tools"
NODE_IMAGE=node:24-slim
PYTHON_IMAGE=python:3.12-slim
DATABASE_IMAGE=redis:7

conda_env() {
  local prefix=$1
  shift
  micromamba create --yes --quiet --override-channels -c conda-forge --prefix "$prefix" "$@"
}

install_packages() {
  local missing=()
  command -v dockerd >/dev/null || missing+=(docker.io)
  command -v bwrap >/dev/null || missing+=(bubblewrap)
  command -v mmdebstrap >/dev/null || missing+=(mmdebstrap)
  command -v chromium >/dev/null || missing+=(chromium)
  command -v ip >/dev/null || missing+=(iproute2)
  if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o Dpkg::Options::=--force-unsafe-io "${missing[@]}"
  fi
}

install_programs() {
  if [ ! -x "$TOOLS/env/bin/act" ]; then
    conda_env "$TOOLS/env" nodejs=24 act=0.2.87 actionlint=1.7.12
  fi
  # Harbor's own validator judges our trajectories. It needs a newer Python than we do.
  if [ ! -x "$TOOLS/env/bin/harbor-python" ]; then
    conda_env "$TOOLS/harbor" python=3.12 pip
    "$TOOLS/harbor/bin/pip" install --quiet --no-compile --root-user-action ignore harbor==0.26.0
    ln -s "$TOOLS/harbor/bin/python" "$TOOLS/env/bin/harbor-python"
  fi
}

install_tools() {
  install_programs &
  local programs=$!
  install_packages
  wait "$programs"
  export PATH="$TOOLS/env/bin:$PATH"
}

start_engine() {
  docker info >/dev/null 2>&1 && return
  # With no bridge, the engine adds nothing to the machine's network, but it would delete docker0.
  if ip link show docker0 >/dev/null 2>&1; then
    echo "This machine has a Docker engine that doesn't answer. Start it, or set DOCKER_HOST." >&2
    return 1
  fi
  ENGINE=$(mktemp -d)
  dockerd --data-root "$ENGINE/data" --exec-root "$ENGINE/exec" --pidfile "$ENGINE/pid" \
    -H "unix://$ENGINE/docker.sock" --bridge=none --iptables=false --ip-forward=false \
    --ip-masq=false >"$ENGINE/log" 2>&1 &
  ENGINE_PID=$!
  export DOCKER_HOST="unix://$ENGINE/docker.sock" CI_EVALS_SETUP_NETWORK=host
  for _ in $(seq 60); do
    docker info >/dev/null 2>&1 && return
    sleep 1
  done
  cat "$ENGINE/log" >&2
  return 1
}

stop_engine() {
  [ -n "${ENGINE_PID:-}" ] || return 0
  kill "$ENGINE_PID"
  wait "$ENGINE_PID" || true
  # The engine leaves its handle on the host's network namespace mounted.
  umount "$ENGINE/exec/netns/default" 2>/dev/null || true
  rm -rf "$ENGINE"
}

# Like the stock images, the stand-ins are a minimal Debian without git, plus one toolchain.
build_stand_in() {
  local image=$1 archive="$TOOLS/${1%%:*}.tar"
  shift
  if [ ! -f "$TOOLS/debian.tar" ]; then
    local sources=/etc/apt/sources.list.d/debian.sources
    [ -f "$sources" ] || sources=/etc/apt/sources.list
    mmdebstrap --quiet --variant=minbase --format=tar bookworm "$TOOLS/debian.part" "$sources"
    mv "$TOOLS/debian.part" "$TOOLS/debian.tar"
  fi
  if [ ! -f "$archive" ]; then
    local root
    root=$(mktemp -d)
    conda_env "$root/usr/local" --relocate-prefix /usr/local --always-copy "$@"
    cp "$TOOLS/debian.tar" "$archive.part"
    # The engine refuses an archive that names a path twice.
    tar --delete -f "$archive.part" ./usr/local
    tar -rf "$archive.part" -C "$root" ./usr/local
    mv "$archive.part" "$archive"
    rm -rf "$root"
  fi
  docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    "$archive" "$image" >/dev/null
}

have_image() {
  docker image inspect "$1" >/dev/null 2>&1 && return
  # An engine started here runs on a machine that may reach package registries only.
  [ -z "${ENGINE_PID:-}" ] && docker pull --quiet "$1"
}

provide_images() {
  have_image "$NODE_IMAGE" || build_stand_in "$NODE_IMAGE" nodejs=24
  have_image "$PYTHON_IMAGE" || build_stand_in "$PYTHON_IMAGE" python=3.12 pip
  have_image "$DATABASE_IMAGE" || build_stand_in "$DATABASE_IMAGE" redis-server
}
