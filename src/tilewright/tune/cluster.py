"""`--ray ADDRESS`. Ray is imported only when it is asked for."""

from importlib.util import find_spec

from tilewright.base.errors import Error
from tilewright.tune.workers import BUILD_SECONDS, MEASURE_SECONDS, Workers


def connect(
    address: str, build_seconds: float = BUILD_SECONDS, measure_seconds: float = MEASURE_SECONDS
) -> Workers:
    """Workers on the cluster at `address`. `local` starts one, which lasts until they are closed."""
    if not address.strip():
        raise Error("--ray needs an address: HOST:PORT, auto or local")
    if find_spec("ray") is None:
        raise Error("--ray needs Ray: pip install 'tilewright[ray]'")
    from tilewright.tune.ray_workers import RayWorkers

    return RayWorkers(address, build_seconds, measure_seconds)
