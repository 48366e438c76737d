#!/usr/bin/env bash
# Gets podman and a base image for `make test-containers`. It needs root on Debian.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

if ! dpkg --status podman runc debootstrap >/dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq podman runc debootstrap >/dev/null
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
