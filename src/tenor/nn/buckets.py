"""Running a layer that wants padded sequences on little padding."""

from collections.abc import Callable

import torch
from torch import Tensor

from tenor.nn.packing import pack


def in_buckets(read: Callable[[Tensor, Tensor], Tensor], steps: Tensor, mask: Tensor) -> Tensor:
    """`read(values, mask)` on left-aligned buckets of like length, with its results per sample in the batch's order.

    `steps` is (real steps, width), as `values[mask]` gives them. A sample without any is one masked step of zeros.
    """
    (layout,) = pack([mask])
    sizes = [samples * slots for samples, slots in layout.shapes]
    buckets = zip(
        layout.scatter(steps).split(sizes), (layout.sources < len(steps)).split(sizes), layout.shapes, strict=True
    )
    return torch.cat([read(part.unflatten(0, shape), real.view(shape)) for part, real, shape in buckets])[
        layout.restore
    ]
