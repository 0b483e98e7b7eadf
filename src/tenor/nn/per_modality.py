"""A module for each modality."""

from collections.abc import Iterator, Mapping

from torch import nn


class PerModality[M: nn.Module](nn.Module):
    """Like `nn.ModuleDict`, which would refuse users' names such as `keys` or `face.left`."""

    def __init__(self, modules: Mapping[str, M]) -> None:
        super().__init__()
        self._by_name = dict(modules)
        for index, module in enumerate(modules.values()):
            self.add_module(str(index), module)

    def __getitem__(self, name: str) -> M:
        return self._by_name[name]

    def items(self) -> Iterator[tuple[str, M]]:
        return iter(self._by_name.items())
