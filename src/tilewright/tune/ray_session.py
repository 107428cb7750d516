"""Join a Ray cluster, or start one that talks to nothing beyond this machine."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import ray

from tilewright.base.errors import Error

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 5.0
OBJECT_STORE_BYTES = 512 * 2**20


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """`local` starts a cluster, and stops it afterwards."""
    if ray.is_initialized():
        raise Error("this process is connected to Ray already: call ray.shutdown() first")
    address = address.strip().lower()
    local = address == "local"
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        if local or address.partition(":")[0] in (LOOPBACK, "localhost"):
            stack.enter_context(_on_loopback())
        stack.callback(ray.shutdown)
        try:
            if local:
                _start()
            else:
                if address != "auto":
                    _knock(address)
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise Error(f"cannot use Ray at '{address}': {' '.join(str(error).split())}") from error
        yield


def _knock(address: str) -> None:
    """Ray itself would go on trying a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise Error(f"cannot read --ray '{address}': write HOST:PORT, auto or local")
    socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Without this switch, Ray swaps 127.0.0.1 for the address that routes to a public name server."""
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _start() -> None:
    """Ray's API server asks cloud metadata services who hosts it, even with usage reporting and the
    dashboard off. No setting prevents that, and tasks do not need the server, so it is never started. A
    TPU's type is looked up there too, unless the node is said to have none.
    """
    with patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            resources={"TPU": 0},
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address=LOOPBACK,
        )
