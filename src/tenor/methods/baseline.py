"""What the field's usual baselines share: their authors' sizes, and one modality that leads."""

from collections.abc import Iterable
from dataclasses import replace

from torch import nn

from tenor.methods.base import Method
from tenor.nn.network import Role
from tenor.nn.trainer import Trainer
from tenor.settings import Count, MethodSettings, Size

_PUBLISHED_WIDTH, _NARROWEST = 128, 8


class BaselineSettings(MethodSettings):
    width: Size = _PUBLISHED_WIDTH  # every layer scales with it, and this gives the authors' sizes for CMU-MOSI
    batch_size: Count = 32

    def size(self, published: int) -> int:
        return max(published * self.width // _PUBLISHED_WIDTH, min(published, _NARROWEST))

    def size_for(self, modality: str, *, text: int, vision: int, other: int) -> int:
        """Audio's size serves for any modality that the authors didn't have."""
        return self.size({"text": text, "vision": vision}.get(modality, other))


class Baseline[S: BaselineSettings](Method[S]):
    @property
    def lead(self) -> str:
        """The modality that plays the part of text."""
        return "text" if "text" in self.modalities else self.modalities[0]

    @property
    def others(self) -> list[str]:
        return [name for name in self.modalities if name != self.lead]

    def fusion_parameters(self) -> Iterable[nn.Parameter]:
        """Where the modalities first meet."""
        raise NotImplementedError

    def parameters_with_role(self, role: Role) -> list[nn.Parameter]:
        return list(self.fusion_parameters()) if role == "fusion" else super().parameters_with_role(role)


def without_checkpoints(trainer: Trainer) -> Trainer:
    """For a method whose training has state besides its weights. Resumed without it, a run would end elsewhere."""
    return replace(trainer, run=replace(trainer.run, folder=None))
