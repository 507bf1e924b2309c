"""A real Jupyter kernel, which talks through sockets in the file system."""

import os
import re
import tempfile

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager


class CellError(Exception):
    """Its text is the class and the message of what a cell has raised."""


class Kernel:
    def __init__(self, folder):
        # A socket's path must be short.
        self._home = tempfile.TemporaryDirectory()
        self._manager = KernelManager(
            # Without any installed specification, the kernel is this very Python's.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            connection_file=f"{self._home.name}/kernel.json",
            transport="ipc",
            ip=f"{self._home.name}/socket",
        )
        own = {"IPYTHONDIR": self._home.name, "OMP_NUM_THREADS": "1"}
        self._manager.start_kernel(cwd=folder, env={**os.environ, **own})
        self._client = self._manager.client()
        self._client.start_channels()
        self._client.wait_for_ready(timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.stop_channels()
        self._manager.shutdown_kernel()
        self._home.cleanup()

    def run(self, *cells, interrupt_at=None):
        """Returns what the last cell has shown. It is interrupted once that matches a pattern."""
        for cell in cells[:-1]:
            self.run(cell)
        shown = ""

        def take(message):
            nonlocal shown, interrupt_at
            content = message["content"]
            shown += content.get("text") or content.get("data", {}).get("text/plain", "")
            if interrupt_at and re.search(interrupt_at, shown):
                interrupt_at = None
                self._manager.interrupt_kernel()

        options = {"output_hook": take, "timeout": 600, "stop_on_error": False}
        reply = self._client.execute_interactive(cells[-1], **options)["content"]
        print(shown[-3000:])
        if reply["status"] != "ok":
            raise CellError(f"{reply['ename']}: {reply['evalue']}")
        return shown
