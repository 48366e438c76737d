"""Reads TF_CONFIG, which names the workers of one training."""

import json
import os

from components.core.errors import InputError


def workers_in_cluster() -> int:
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        return max(1, len(cluster.get("chief", ())) + len(cluster.get("worker", ())))
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(f"TF_CONFIG is not a JSON description of a cluster: {error}") from error
