#!/usr/bin/env bash
# Gets what `make test-cluster` runs against: podman, a base image, a Kubernetes API server,
# PostgreSQL, MariaDB and SeaweedFS. It needs root on Debian, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

conda=(kubernetes-server kubernetes-client etcd kustomize postgresql seaweedfs)
debian=(podman runc debootstrap mariadb-server-core mariadb-client-core)

if [ "$(cat "$tools/env/packages" 2>/dev/null)" != "${conda[*]}" ]; then
  command -v micromamba >/dev/null || { echo "Install micromamba first." >&2; exit 2; }
  rm -rf "$tools/env"
  micromamba create --yes --quiet --prefix "$tools/env" -c conda-forge "${conda[@]}" &&
    echo "${conda[*]}" > "$tools/env/packages"
fi &
conda_job=$!

if ! dpkg --status "${debian[@]}" >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${debian[@]}" >/dev/null
fi

# Podman's defaults fail on a host with hybrid cgroups or low limits.
cat > "$tools/containers.conf" <<CONF
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
CONF
export CONTAINERS_CONF=$tools/containers.conf

# Debian 13 with Python 3.13, as in the official image, made here so that no registry is needed.
if ! podman image exists localhost/cropline-base:trixie; then
  root=$(mktemp -d)
  trap 'rm -rf --one-file-system "$root"' EXIT
  chmod 755 "$root"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates trixie "$root" >/dev/null
  rm -f "$root"/var/cache/apt/archives/*.deb
  tar -C "$root" -c . | podman import --quiet \
    --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - localhost/cropline-base:trixie
fi

wait "$conda_job"
