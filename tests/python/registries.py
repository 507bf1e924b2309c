"""A real OCI registry on loopback, the programs that publish and sign there, and a front for it."""

import base64
import contextlib
import functools
import http.client
import json
import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from stores import free_ports, wait_for
from toy import ROOT

USER, PASSWORD = "tester", "dummy-password-canary"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
HTPASSWD = f"{USER}:$2b$04$zOaN5SO.Xjh6EalVdbu1AOOdpUuwtspnImlPi26un4AwKgF26xuxO\n"
# Without these, cosign would contact Sigstore's services.
OFFLINE = ["--use-signing-config=false", "--tlog-upload=false", "--allow-http-registry"]


@functools.cache
def _tools():
    return Path(subprocess.check_output(ROOT / "scripts/registry-tools", text=True).strip())


def tool(name, *arguments, cwd):
    """Runs a program away from the developer's accounts, and unable to leave loopback."""
    nowhere = "http://127.0.0.1:1"
    environment = {"HOME": str(cwd), "COSIGN_PASSWORD": ""}
    environment |= {"HTTP_PROXY": nowhere, "HTTPS_PROXY": nowhere}
    command = [_tools() / name, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Registry:
    """Debian's docker-registry. Registries with one `folder` serve the same artifacts."""

    def __init__(self, folder, http=None, **settings):
        [self.port] = free_ports(1)
        self.folder, self.host = folder, f"127.0.0.1:{self.port}"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": self.host, **(http or {})},
            **settings,
        }
        (file := folder / f"{self.port}.yml").write_text(json.dumps(config))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._server = subprocess.Popen([_tools() / "docker-registry", "serve", file], **quiet)

    def __enter__(self):
        def listens():
            assert self._server.poll() is None, "the registry has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listens)
        return self

    def __exit__(self, *_):
        self._server.kill()
        self._server.wait()

    def with_password(self):
        (file := self.folder / "htpasswd").write_text(HTPASSWD)
        return Registry(self.folder, auth={"htpasswd": {"realm": "test", "path": str(file)}})

    def with_tls(self):
        """Its certificate is `tls.crt` in the folder."""
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        files = "-keyout tls.key -out tls.crt"
        tool("openssl", *f"{request} {extensions} {files}".split(), cwd=self.folder)
        tls = {"certificate": str(self.folder / "tls.crt"), "key": str(self.folder / "tls.key")}
        return Registry(self.folder, {"tls": tls})

    def push(self, name, contents, file="plugin.wasm:application/wasm"):
        """Returns the manifest's digest."""
        (self.folder / file.partition(":")[0]).write_bytes(contents)
        name += "" if ":" in name else ":latest"
        arguments = ["--plain-http", "--format", "json", f"{self.host}/{name}", file]
        return json.loads(tool("oras", "push", *arguments, cwd=self.folder))["digest"]

    def key(self, name):
        """The public half of a key pair that cosign has made."""
        if not (self.folder / f"{name}.pub").exists():
            tool("cosign", "generate-key-pair", "--output-key-prefix", name, cwd=self.folder)
        return self.folder / f"{name}.pub"

    def sign(self, name, key, *flags):
        arguments = ["--key", key.with_suffix(".key"), *OFFLINE, *flags, f"{self.host}/{name}"]
        tool("cosign", "sign", *arguments, cwd=self.folder)


class Front(ThreadingHTTPServer):
    """Passes requests on to a registry. `meddle(request)` returns True if it has answered."""

    def __init__(self, registry, meddle=lambda request: False):
        super().__init__(("127.0.0.1", 0), _Request)
        self.registry, self.meddle = registry, meddle
        self.host = f"127.0.0.1:{self.server_port}"
        self.seen = []
        """The path and the `Authorization` of each request."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def handle(self):
        # A client first tries TLS, and a server of plain HTTP hangs up on that.
        if self.connection.recv(1, socket.MSG_PEEK) != b"\x16":
            with contextlib.suppress(ConnectionError):
                super().handle()

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        if not self.server.meddle(self):
            self.answer(*self.ask_registry(self.path))

    do_POST = do_GET

    def fields(self):
        """Those of the form that was posted, or else of the query."""
        form = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        return {key: value for key, [value] in parse_qs(form or urlsplit(self.path).query).items()}

    def ask_registry(self, path):
        with contextlib.closing(http.client.HTTPConnection(self.server.registry.host)) as registry:
            registry.request("GET", path, headers={"Accept": self.headers["Accept"]})
            response = registry.getresponse()
            return response.status, response.read()

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def log_message(self, *_):
        pass


def log_in(config):
    """Writes Docker's config, in the folder that the test has named."""
    (folder := Path(os.environ["DOCKER_CONFIG"])).mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
