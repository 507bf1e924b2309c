"""Leads `print` and `logging` to the host, which shows them under the plugin's name."""

import io
import logging
import sys

from wit_world.imports import log


def connect() -> None:
    # Unbuffered, so that what a hook prints is logged with that hook.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "replace", write_through=True)
        for fd in (1, 2)
    )
    # The training script's own set-up of `logging` does not reach in here. The last resort gives
    # way to any handler that the plugin adds, and leaves `basicConfig` free to act.
    logging.lastResort = _Handler()
    logging.root.setLevel(logging.INFO)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say = log.warn if record.levelno >= logging.WARNING else log.info
        say(self.format(record).encode(errors="replace").decode())
