"""Object stores on loopback: a real SeaweedFS for s3://, and a mock for gs://."""

import collections
import contextlib
import hashlib
import http.client
import json
import random
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import psutil
from pyarrow import fs

from toy import ROOT, wait_for


def free_ports(count):
    """SeaweedFS also takes each port plus 10000."""
    while True:
        first = random.SystemRandom().randrange(10000, 20000)
        try:
            for port in range(first, first + count):
                for each in (port, port + 10000):
                    socket.create_server(("127.0.0.1", each)).close()
            return range(first, first + count)
        except OSError:
            continue


class Seaweed:
    KEY, SECRET = "dummy-key", "dummy-secret-canary"

    def __init__(self, folder, host="127.0.0.1"):
        """Another `host` is for a network namespace, as machines.py makes them."""
        self._host = host
        master, volume, filer, self._port = free_ports(4)
        credentials = [{"accessKey": self.KEY, "secretKey": self.SECRET}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._folder = folder
        self._command = [
            subprocess.check_output(ROOT / "scripts/seaweedfs", text=True).strip(),
            *["server", "-s3", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}"],
            *["-master.telemetry=false", "-master.peers=none", f"-master.port={master}"],
            *[f"-volume.port={volume}", f"-filer.port={filer}"],
            *f"-s3.port={self._port} -s3.port.iceberg=0 -s3.config={folder}/s3.json".split(),
            *["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"],
        ]
        endpoint = f"http://{host}:{self._port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": self.KEY,
            "AWS_SECRET_ACCESS_KEY": self.SECRET,
            "AWS_ENDPOINT": endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }
        self._client = fs.S3FileSystem(
            access_key=self.KEY,
            secret_key=self.SECRET,
            region="us-east-1",
            endpoint_override=endpoint,
            allow_bucket_creation=True,
        )

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._server = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder)
        wait_for(self._takes_a_write)

    def kill(self):
        self._server.kill()
        self._server.wait()

    def _takes_a_write(self):
        assert self._server.poll() is None, (self._folder / "log").read_text()
        try:
            socket.create_connection((self._host, self._port)).close()
            self._client.create_dir("bucket")
            self.write("ready", b"yes")
        except OSError:
            return False
        return True

    def write(self, name, data):
        with self._client.open_output_stream(f"bucket/{name}", compression=None) as file:
            file.write(data)

    def names(self, folder):
        selector = fs.FileSelector(f"bucket/{folder}", recursive=True, allow_not_found=True)
        files = (each for each in self._client.get_file_info(selector) if each.is_file)
        return sorted(each.path.removeprefix(f"bucket/{folder}/") for each in files)

    def read(self, name):
        return self._client.open_input_stream(f"bucket/{name}", compression=None).read()


class CopyLimit(ThreadingHTTPServer):
    """Passes requests on to a `Seaweed`, but refuses to copy a large object, as S3 does at 5 GB."""

    def __init__(self, store, most_bytes):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.store, self.most_bytes, self.requests = store, most_bytes, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        store, source = self.server.store, self.headers["x-amz-copy-source"]
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.command, self.path, body[:1000]))
        if source and len(store.read(unquote(source).partition("/")[2])) > self.server.most_bytes:
            return self.send_error(400, "InvalidRequest")
        address = urlsplit(store.environment["AWS_ENDPOINT"]).netloc
        with contextlib.closing(http.client.HTTPConnection(address)) as onward:
            # The signature covers the headers, so they go on as they came.
            onward.request(self.command, self.path, body, dict(self.headers))
            reply = onward.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class MockGcs(ThreadingHTTPServer):
    """The calls of the XML API that small objects need."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.puts = {}, []
        self.senders = collections.Counter()
        """The bytes of large objects that were moved, by the method and the process."""
        account = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
        account.update(gcs_base_url=f"http://127.0.0.1:{self.server_port}", disable_oauth=True)
        self.environment = {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account)}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def names(self, folder):
        inside = (name for name in list(self.objects) if name.startswith(f"{folder}/"))
        return sorted(name.removeprefix(f"{folder}/") for name in inside)

    def write(self, name, data):
        self.objects[name] = data

    def read(self, name):
        return self.objects[name]


class _Handler(BaseHTTPRequestHandler):
    @property
    def key(self):
        return unquote(urlsplit(self.path).path).removeprefix("/bucket/")

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    def count(self, body):
        if len(body) > 100_000:
            here = self.client_address
            peer = next(each.pid for each in psutil.net_connections("tcp4") if each.laddr == here)
            self.server.senders[self.command, peer] += len(body)

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["x-goog-if-generation-match"] == "0" and self.key in self.server.objects:
            return self.reply(412)
        self.server.objects[self.key] = body
        self.server.puts.append(self.key)
        self.count(body)
        self.reply(200)

    def do_DELETE(self):
        self.reply(404 if self.server.objects.pop(self.key, None) is None else 204)

    def do_GET(self):
        query = parse_qs(urlsplit(self.path).query)
        if "list-type" not in query:
            body = self.server.objects.get(self.key)
            self.count(body or b"")
            return self.reply(404) if body is None else self.reply(200, body)
        folder = query["prefix"][0].rstrip("/")
        contents = "".join(
            f"<Contents><Key>{escape(folder)}/{escape(name)}</Key><Size>0</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for name in reversed(self.server.names(folder))
            if "/" not in name
        )
        below = {name.split("/")[0] for name in self.server.names(folder) if "/" in name}
        for name in below:
            contents += f"<CommonPrefixes><Prefix>{escape(folder)}/{escape(name)}/</Prefix>"
            contents += "</CommonPrefixes>"
        self.reply(200, f"<ListBucketResult>{contents}</ListBucketResult>".encode())

    def log_message(self, *_):
        pass
