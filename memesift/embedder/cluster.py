"""Join a Ray cluster, or start one on loopback that reports nothing."""

import logging
import os
from typing import Any
from unittest import mock

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if os.environ.get("RAY_ADDRESS", "local") == "local":
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, it keeps every port on loopback

import ray
import ray._private.node
import ray._private.worker

from memesift.errors import MemesiftError


def connect(**options: Any) -> None:
    """To the cluster that the program has joined, else that of RAY_ADDRESS, else a new one until the program ends."""
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS", "local")
    options |= {"address": address, "log_to_driver": False, "logging_level": logging.ERROR}
    ray._private.worker._worker_logs_enabled = False  # it would report a dead worker among `score`'s results
    try:
        if address != "local":
            ray.init(**options)
            return
        # Without a dashboard, that process serves only usage statistics. Even with those off, it asks the cloud
        # providers' metadata addresses where it runs, and Ray has no setting against that.
        with mock.patch.object(ray._private.node.Node, "start_api_server"):
            ray.init(include_dashboard=False, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise MemesiftError(f"Can't reach or start the Ray cluster ({address}): {error}") from error
