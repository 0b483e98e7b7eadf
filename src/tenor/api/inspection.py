"""What a file holds, without loading PyTorch."""

from collections.abc import Mapping
from typing import Any

from tenor.data import container
from tenor.system.files import PathLike, model_path


def inspect(
    path: PathLike | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Describe a store, a model (the bundled one by default) or any other input. Only a header is read."""
    file = model_path(path)
    if file.is_file() and container.is_container(file):
        contents = container.read(file, verify=False)
        return {"kind": contents.kind, "format_version": contents.version, **contents.header}
    from tenor.data.readers.inputs import Reader
    from tenor.data.readers.manifest import manifest_columns

    reader = Reader(columns=manifest_columns(columns), sheet=sheet, encoding=encoding, needs_content=False)
    store = reader.read(file).with_range()
    return {"kind": "input", "columns": store.samples.columns, **store.describe()}
