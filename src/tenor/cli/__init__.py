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


def _leave_memory_to_the_system() -> None:
    """Taking the modules and Tenor's loaded models apart, object by object, is a third of a short command's time."""
    if "triton" in sys.modules:  # of PyTorch's CUDA builds, which would report leaks
        return
    kept: list[object] = [
        vars(module).copy() for name, module in list(sys.modules.items()) if name.startswith("tenor.")
    ]
    kept.append(kept)  # a frozen cycle is never freed
    gc.freeze()


def main() -> None:
    # The libraries make over half a million objects that stay, and searching them for garbage slows a short command.
    gc.set_threshold(1_000_000)
    atexit.register(_leave_memory_to_the_system)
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
