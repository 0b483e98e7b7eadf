"""The `tenor` command: parse, call, print."""

import atexit
import gc
import io
import logging
import sys

from tenor.reports.text import printable
from tenor.system.errors import TenorError
from tenor.system.progress import log
from tenor.system.wording import interface


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)


def _skip_last_collection() -> None:
    """It takes a third of a short command's time. But Triton, of PyTorch's CUDA builds, would report leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Importing PyTorch makes many objects that stay, and searching them for garbage slows a short command.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    from tenor.cli.commands import app
    from tenor.cli.options import with_ray_address

    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    outside = interface.set("command")
    try:
        app(with_ray_address(sys.argv[1:]), prog_name="tenor")
    except (TenorError, OSError) as error:
        log.error("Error: %s", error)
        sys.exit(2)
    finally:
        interface.reset(outside)
