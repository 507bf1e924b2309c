"""Runs a script many times, as `python script.py ...` would, but imports its libraries only once.

As a program, this is the process that has imported them. It forks a child for each command.
"""

import ast
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


class Script:
    def __init__(self, path, *modules, **environment):
        """`modules` are those that the script imports only as it runs."""
        self._server = subprocess.Popen(
            [sys.executable, "-u", __file__, path, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **environment},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.communicate()

    def __call__(self, *arguments, kill_when=None):
        """Returns all that the script printed. It gets SIGKILL at a moment when `kill_when()`."""
        replies, deadline = self._server.stdout, time.monotonic() + 900
        with tempfile.NamedTemporaryFile("r") as log:
            self._server.stdin.write(json.dumps([log.name, *map(str, arguments)]).encode() + b"\n")
            child = int(replies.readline())
            while not select.select([replies], [], [], 0.02)[0]:
                if time.monotonic() > deadline:
                    os.kill(child, signal.SIGABRT)
                    break
                if kill_when and kill_when() and _kill_if(kill_when, child):
                    break
            code, output = int(replies.readline()), log.read()
        print(output[-6000:])
        assert code == (-signal.SIGKILL if kill_when else 0)
        return output


def _kill_if(condition, process):
    """Holds the process still for the look, so that the condition is true when it dies."""
    os.kill(process, signal.SIGSTOP)
    holds = condition()
    os.kill(process, signal.SIGKILL if holds else signal.SIGCONT)
    return holds


def run(path, log, *arguments):
    output = os.open(log, os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.argv[:] = path, *arguments
    runpy.run_path(path, run_name="__main__")


def serve(path, *modules):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.path[0] = os.path.dirname(path)
    statements = ast.parse(Path(path).read_text()).body
    imports = [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), path, "exec"), {})
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    for line in sys.stdin:
        arguments = path, *json.loads(line)
        child = multiprocessing.get_context("fork").Process(target=run, args=arguments)
        child.start()
        print(child.pid, file=replies)
        child.join()
        print(child.exitcode, file=replies)
    os._exit(0)  # Taking the libraries down again would be slow.


if __name__ == "__main__":
    serve(*sys.argv[1:])
