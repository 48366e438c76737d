#!/usr/bin/env bash
# Gets what `make test-cluster` runs against: a Kubernetes API server, PostgreSQL, MariaDB and
# SeaweedFS. It needs root on Debian, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
mkdir -p "$tools"

conda=(kubernetes-server kubernetes-client etcd kustomize postgresql seaweedfs)
debian=(mariadb-server-core mariadb-client-core)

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

wait "$conda_job"
