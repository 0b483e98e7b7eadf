"""One modality of many samples, ragged and without padding."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tenor.system.errors import TenorError
from tenor.system.files import cache_folder

MAX_STEPS = 200_000
_IN_MEMORY_BYTES = 16 << 20


@dataclass(frozen=True)
class Sequences:
    """Sample `i` is `values[starts[i] : starts[i] + lengths[i]]`. An empty slice is a missing modality."""

    values: np.ndarray  # (steps, width) float32, usually memory-mapped
    starts: np.ndarray  # (samples,) int64
    lengths: np.ndarray  # (samples,) int64
    erased: np.ndarray | None = None  # (steps,) bool: simulated losses, which keep their place in time

    @classmethod
    def of(cls, sequences: Iterable[np.ndarray | None], name: str = "features", width: int | None = None) -> Sequences:
        writer = SequenceWriter(name, width)
        writer.extend(sequences)
        return writer.finish()

    @classmethod
    def from_offsets(cls, values: np.ndarray, offsets: np.ndarray) -> Self:
        return cls(values, offsets[:-1], np.diff(offsets))

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    @property
    def present(self) -> np.ndarray:
        return self.lengths > 0

    @property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.lengths)]).astype(np.int64)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> np.ndarray:
        span = slice(self.starts[row], self.starts[row] + self.lengths[row])
        return self.values[span] if self.erased is None else self.values[span][~self.erased[span]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def select(self, rows: np.ndarray) -> Sequences:
        """A view of some samples. The row -1 stands for a sample that lacks this modality."""
        return replace(self, starts=np.append(self.starts, 0)[rows], lengths=np.append(self.lengths, 0)[rows])

    def only(self, keep: np.ndarray) -> Sequences:
        """A view in which samples outside `keep` lack this modality."""
        return replace(self, lengths=self.lengths * keep)

    def compact(self) -> Sequences:
        """The same samples, with `values` holding just their steps, in order."""
        offsets = self.offsets
        if self.erased is None and offsets[-1] == len(self.values) and np.array_equal(offsets[:-1], self.starts):
            return self
        return Sequences.of(self, width=self.width)

    def pooled(self) -> Sequences:
        """Each sample's mean step."""
        if self.lengths.max(initial=0) <= 1:
            return self
        return Sequences.of((mean_step(steps) for steps in self), width=self.width)


def mean_step(steps: np.ndarray) -> np.ndarray:
    """(steps, width) to (1, width), ignoring unknown values. No steps give no steps."""
    if len(steps) <= 1:
        return steps
    mean = steps.mean(0, keepdims=True, dtype=np.float64)
    if np.isnan(mean).any():
        mean = np.ma.masked_invalid(steps).mean(0, keepdims=True).filled(np.nan)
    return mean.astype(np.float32)


class SequenceWriter:
    """Collects sequences in a nameless file, so memory stays flat and a kill leaves nothing behind."""

    def __init__(self, name: str, width: int | None = None) -> None:
        self._name = name
        self._width = width
        self._lengths: list[int] = []
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(cache_folder()))  # noqa: SIM115

    def extend(self, sequences: Iterable[np.ndarray | None]) -> None:
        for sequence in sequences:
            self.append(sequence)

    def append(self, sequence: np.ndarray | None) -> None:
        """Infinities become NaN, which means unknown. A step with no known value is dropped."""
        if sequence is None or not sequence.size:
            self._lengths.append(0)
            return
        self._width = self._width or sequence.shape[-1]
        if sequence.ndim != 2 or sequence.shape[1] != self._width:
            raise TenorError(f"{self._name}: expected the shape (steps, {self._width}), but found {sequence.shape}.")
        if len(sequence) > MAX_STEPS:
            raise TenorError(f"{self._name}: a sample has {len(sequence):,} steps; the limit is {MAX_STEPS:,}.")
        with np.errstate(over="ignore"):
            steps = np.asarray(sequence, np.float32)
        known = np.isfinite(steps)
        if not known.all():
            steps = np.where(known, steps, np.float32("nan"))[known.any(1)]
        self._file.write(steps.tobytes())
        self._lengths.append(len(steps))

    def finish(self) -> Sequences:
        offsets = np.concatenate([[0], np.cumsum(self._lengths)]).astype(np.int64)
        shape = (int(offsets[-1]), self._width or 0)
        with self._file as file:
            file.flush()
            if file.tell() > _IN_MEMORY_BYTES:
                values = np.asarray(np.memmap(file, np.float32, "r", shape=shape))
            else:
                file.seek(0)
                values = np.frombuffer(file.read(), np.float32).reshape(shape)
        return Sequences.from_offsets(values, offsets)
