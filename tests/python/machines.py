"""Two machines, as network namespaces that a veth pair joins. Neither has a route to anywhere else.

Making them needs root, and iproute2.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from toy import wait_for

INTERFACE = "link0"
SERVE_BUCKET = """
import json, pathlib, sys, stores
store = stores.Seaweed(pathlib.Path(sys.argv[1]), sys.argv[2])
store.start()
print(json.dumps(store.environment), flush=True)
sys.stdin.read()
store.kill()
"""


class Machine:
    def __init__(self, number):
        self.name = f"callbox-test-{os.getpid()}-{number}"
        # This range is set aside for documentation, so no real host has these addresses.
        self.address = f"192.0.2.{number + 1}"
        self.environment = {
            **{name: value for name, value in os.environ.items() if "proxy" not in name.lower()},
            "PYTHONPATH": str(Path(__file__).parent),
            "GLOO_SOCKET_IFNAME": INTERFACE,
            "OMP_NUM_THREADS": "1",
        }

    def run(self, *command):
        return _ip("netns", "exec", self.name, *command)

    def start_python(self, *arguments, **options):
        command = ["ip", "netns", "exec", self.name, sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment, text=True, **options)

    def kill(self):
        """Ends every process of this machine at once, as a power cut does."""

        def has_none_left():
            processes = _ip("netns", "pids", self.name).split()
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in processes:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(process), number)
            return not processes

        wait_for(has_none_left)


@contextlib.contextmanager
def two_machines():
    first, second = machines = Machine(0), Machine(1)
    with contextlib.ExitStack() as made:
        for machine in machines:
            _ip("netns", "add", machine.name)
            made.callback(_ip, "netns", "delete", machine.name)
            made.callback(machine.kill)
        peer = "peer", "name", INTERFACE, "netns", second.name
        _ip("-n", first.name, "link", "add", "name", INTERFACE, "type", "veth", *peer)
        for machine in machines:
            _ip("-n", machine.name, "address", "add", f"{machine.address}/30", "dev", INTERFACE)
            for interface in ("lo", INTERFACE):
                _ip("-n", machine.name, "link", "set", interface, "up")
            routes = json.loads(_ip("-n", machine.name, "-json", "route"))
            assert [route["dst"] for route in routes] == ["192.0.2.0/30"]
        yield machines


@contextlib.contextmanager
def bucket_among(machines, folder):
    """Serves s3://bucket from the first machine, on an address that only the two can reach."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    host = machines[0]
    with host.start_python("-c", SERVE_BUCKET, folder, host.address, **pipes) as server:
        credentials = json.loads(server.stdout.readline())
        for machine in machines:
            machine.environment |= credentials
        yield


def _ip(*arguments):
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, f"`ip {' '.join(arguments)}` failed; it needs root: {done.stderr}"
    return done.stdout
