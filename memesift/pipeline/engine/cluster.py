"""Join a Ray cluster, or start one on loopback that reports nothing."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
import ray._private.node
import ray._private.ray_constants
import ray._private.worker

from memesift._core.errors import MemesiftError


def connect(**options: Any) -> None:
    """Join the cluster at RAY_ADDRESS, or else start a local one that lasts until the program ends.

    A program that has joined a cluster already stays with it. `options` go to `ray.init`.
    """
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS", "local")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    options |= {"address": address, "log_to_driver": False, "logging_level": logging.ERROR}
    ray._private.worker._worker_logs_enabled = False  # it would report a dead worker among `score`'s results
    try:
        if address == "local":
            with _private_cluster():
                ray.init(**options, include_dashboard=False)
        else:
            ray.init(**options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise MemesiftError(f"Can't reach or start the Ray cluster ({address}): {error}") from error


@contextmanager
def _private_cluster() -> Iterator[None]:
    """Make a cluster that starts within this block listen on loopback only, and contact no other host."""
    # On any system, this keeps every port on loopback. Ray reads the variable when it is imported, which for this
    # process may be long past, so the constant that it makes of it is set too.
    os.environ[ray._private.ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    # Without a dashboard, the API server serves only usage statistics. Even with those off, it asks the cloud
    # providers' metadata addresses where it runs, and Ray has no setting against that.
    node = ray._private.node.Node
    start = node.start_api_server
    node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        node.start_api_server = start
