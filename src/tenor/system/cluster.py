"""Running pieces of work on a Ray cluster. Results come back in order, once each, whichever workers die."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from tenor.system.device import choose_device
from tenor.system.errors import TenorError, extra
from tenor.system.progress import progress

_RETRIES = 3
_PIECES_PER_WORKER = 4  # under way at once, which bounds the results that wait for an earlier one


def _call[Piece, Result](work: Callable[[Piece], Result], piece: Piece) -> Result:
    return work(piece)


@dataclass(frozen=True)
class Cluster:
    """Ray reuses its worker processes, so each loads a pretrained model once."""

    workers: int
    gpus: int  # per piece

    @classmethod
    def connect(cls, address: str | bool | None, device: torch.device) -> Cluster | None:
        """With True, the cluster that RAY_ADDRESS names, or else a new one on this machine's loopback."""
        if not address:
            return None
        where = os.environ.get("RAY_ADDRESS", "local") if address is True else address
        # Ray reads both when it is imported.
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if where == "local" or where.startswith(("127.0.0.1:", "localhost:")):
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        with extra("ray"):
            import ray

        if not ray.is_initialized():
            options = {"include_dashboard": False} if where == "local" else {}
            try:
                ray.init(where, logging_level=logging.ERROR, **options)
            except (OSError, ValueError, RuntimeError) as error:
                raise TenorError(f"Could not join the Ray cluster at {where}: {error}") from error
        resources = ray.cluster_resources()
        # This machine's device says nothing of the workers', unless it was chosen over a GPU that is here.
        on_gpu = "GPU" in resources and (device.type == "cuda" or not torch.cuda.is_available())
        return cls(max(int(resources.get("GPU" if on_gpu else "CPU", 1)), 1), int(on_gpu))

    def own_device(self) -> torch.device:
        """Call it in a worker."""
        return choose_device(None if self.gpus else "cpu")

    def map[Piece, Result](
        self, work: Callable[[Piece], Result], pieces: Iterable[Piece], description: str
    ) -> Iterator[Result]:
        import ray

        task = ray.remote(num_cpus=1, num_gpus=self.gpus, max_retries=_RETRIES, max_calls=0)(_call)
        shared, waiting, under_way = ray.put(work), deque(pieces), deque[Any]()
        try:
            for _ in progress(range(len(waiting)), description):
                while waiting and len(under_way) < _PIECES_PER_WORKER * self.workers:
                    under_way.append(task.remote(shared, waiting.popleft()))
                yield ray.get(under_way.popleft())
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except ray.exceptions.RayError as error:
            raise TenorError(
                f"Ray lost a piece of work {_RETRIES + 1} times, or the cluster itself: {error}"
            ) from error
        finally:
            for unfinished in under_way:
                ray.cancel(unfinished)
