"""As much of Google Cloud as a VM's default clients meet: credentials, buckets and their layout.

`python -m tests.buckets.cloud COMMAND…` runs a command against it, in a network namespace that has
only loopback. The command's environment gives the clients addresses, and chooses none of them.
"""

import contextlib
import fcntl
import json
import os
import select
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from google.cloud.storage_control_v2 import GetStorageLayoutRequest, StorageLayout

from tests.buckets import storage

TOKEN = "Bearer stand-in"
CONTROL_API = "storage.googleapis.com:443"
lock = threading.Lock()
seen = set()  # Each service, the client that called it, and whether that had the token.


def metadata(url):
    account = {"email": "vm@project.iam.gserviceaccount.com", "scopes": [], "aliases": ["default"]}
    answers = {
        "": b"",
        "project-id": b"project",
        "universe-domain": b"googleapis.com",
        "token": {"access_token": TOKEN.split()[1], "expires_in": 3600, "token_type": "Bearer"},
        **dict.fromkeys(("default", account["email"]), account),
    }
    answer = answers.get(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    headers = {"Metadata-Flavor": "Google", "Content-Type": "application/text"}
    return 404 if answer is None else 200, answer or b"", headers


def storage_layout(request, context):
    sent = dict(context.invocation_metadata())
    seen.add(("layout", sent["user-agent"], sent.get("authorization") == TOKEN))
    if request.name.split("/")[3] != storage.NAME:
        refused = "private" in request.name
        context.abort(grpc.StatusCode["PERMISSION_DENIED" if refused else "NOT_FOUND"], "No.")
    return StorageLayout(name=request.name, location_type="region")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, body):
        if self.path == "/seen":
            return 200, {"calls": [*seen]}
        if self.headers["Metadata-Flavor"]:
            return metadata(self.path)
        seen.add(("objects", self.headers["User-Agent"], self.headers["Authorization"] == TOKEN))
        scheme = "https" if isinstance(self.connection, ssl.SSLSocket) else "http"
        address = f"{scheme}://{self.headers['Host']}{self.path}"
        return storage.respond(self.command, address, self.headers, body)

    def handle_any(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with lock:
            status, content, *more = self.answer(body)
        headers = dict(*more)
        if isinstance(content, dict):
            content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def do_CONNECT(self):
        """As a proxy, leads to the stand-in Control API, whose address no variable can change."""
        self.close_connection = True
        if self.path != CONTROL_API and not self.path.startswith("localhost:"):
            seen.add(("elsewhere", self.path, False))
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(("127.0.0.1", self.server.control_port)) as control:
            other = {control: self.connection, self.connection: control}
            while data := (source := select.select([*other], [], [])[0][0]).recv(2**16):
                other[source].sendall(data)

    def handle(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *_):
        pass


def certify(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    names = f"subjectAltName=DNS:localhost,DNS:{CONTROL_API.partition(':')[0]}"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), "-addext", names, *files], check=True, capture_output=True)
    return key, certificate


def serve(key, certificate):
    """Returns the Control API's server, and the addresses of the rest without and with TLS."""
    control = grpc.server(ThreadPoolExecutor(2))
    layout = grpc.unary_unary_rpc_method_handler(
        storage_layout, GetStorageLayoutRequest.deserialize, StorageLayout.serialize
    )
    service = "google.storage.control.v2.StorageControl"
    control.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service, {"GetStorageLayout": layout})]
    )
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    plain, secure = servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    plain.control_port = control.add_secure_port("127.0.0.1:0", credentials)
    control.start()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    return control, f"127.0.0.1:{plain.server_port}", f"localhost:{secure.server_port}"


def environment(home, certificate, plain, secure):
    """Holds none of the user's credentials or settings, so the search ends at the stand-in."""
    theirs = ("GOOGLE_", "GCE_", "GCS", "NO_GCE", "CLOUDSDK_", "FSSPEC_", "TENSORSTORE_", "XDG_")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(theirs) and not name.lower().endswith("_proxy")
    }
    trust = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
    return inherited | {
        "HOME": str(home),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), plain),
        "GCE_METADATA_MTLS_MODE": "none",
        "STORAGE_EMULATOR_HOST": f"https://{secure}",  # Over http, gcsfs skips the Control API.
        "TENSORSTORE_GCS_HTTP_URL": f"http://{plain}",
        **dict.fromkeys(trust, str(certificate)),
        **dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), f"http://{plain}"),
        "no_proxy": "127.0.0.1,localhost",
        "no_grpc_proxy": "127.0.0.1",  # JAX's coordinator. gcsfs's gRPC, to localhost, is proxied.
    }


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare --net`."
    with socket.socket() as any_socket:  # Sets the flags of the new loopback to "up".
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    with tempfile.TemporaryDirectory() as home:
        key, certificate = certify(Path(home))
        control, *addresses = serve(key, certificate)
        done = subprocess.run(sys.argv[1:], env=environment(home, certificate, *addresses))
        control.stop(0)
    sys.exit(done.returncode)


if __name__ == "__main__":
    main()
