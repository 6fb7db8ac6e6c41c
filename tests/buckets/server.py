"""Cloud Storage's JSON API in memory, as far as gcsfs, TensorStore and Orbax use it.

`python server.py COMMAND…` runs a command against it. Start that in a network namespace of
its own, since those clients also look for Google's metadata server.
"""

import base64
import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import socket
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "bucket"
objects, uploads, generations = {}, {}, itertools.count(1)
lock = threading.Lock()


def describe(name):
    content, generation = objects[name]
    return {
        "kind": "storage#object",
        "bucket": NAME,
        "name": name,
        "size": str(len(content)),
        "generation": str(generation),
        "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
        **dict.fromkeys(("updated", "timeCreated"), "2020-01-01T00:00:00.000Z"),
    }


def put(name, content):
    objects[name] = content, next(generations)
    return 200, describe(name)


def listing(prefix, delimiter):
    names = sorted(name for name in objects if name.startswith(prefix))
    deeper = [name for name in names if delimiter and delimiter in name[len(prefix) :]]
    return 200, {
        "kind": "storage#objects",
        "items": [describe(name) for name in names if name not in deeper],
        "prefixes": sorted({name[: name.index(delimiter, len(prefix)) + 1] for name in deeper}),
    }


def download(name, wanted):
    content, generation = objects[name]
    headers = {"x-goog-generation": generation}
    if not wanted or not content:
        return 200, content, headers
    first, last = wanted.removeprefix("bytes=").split("-")
    start = int(first) if first else max(len(content) - int(last), 0)
    part = content[start : int(last) + 1 if first and last else None]
    span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
    return 206, part, headers | {"Content-Range": span}


def upload(query, headers, body, address):
    if "upload_id" in query:
        name, content = uploads[query["upload_id"]]
        content += body
        if headers["Content-Range"].endswith("*"):
            return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
        return put(name, bytes(content))
    if query["uploadType"] == "resumable":
        uploads[number := str(next(generations))] = json.loads(body)["name"], bytearray()
        return 200, b"", {"Location": f"{address}&upload_id={number}"}
    if query["uploadType"] == "multipart":
        boundary = re.search(r'boundary="?([^"]+)', headers["Content-Type"])[1].encode()
        parts = re.split(rb"\r?\n--" + re.escape(boundary), body)[:2]
        metadata, content = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
        return put(json.loads(metadata)["name"], content)
    return put(query["name"], body)


def respond(verb, url, headers, body):
    query = dict(parse_qsl(urlsplit(url).query))
    route = re.search(r"/b/([^/]+)(/o)?/?(.*)", urlsplit(url).path)
    bucket, is_objects, rest = route.groups() if route else [None] * 3
    missing = 404, {"error": {"code": 404, "message": "Not found"}}
    if bucket == "private":
        return 401, {"error": {"code": 401, "message": "Anonymous caller"}}
    if bucket != NAME:
        return missing
    if not is_objects:
        return 200, {"kind": "storage#bucket", "name": NAME}
    name, _, moved = map(unquote, rest.partition("/moveTo/o/"))
    generation = str(objects.get(name or query.get("name"), (b"", 0))[1])
    if query.get("ifGenerationMatch", generation) != generation:
        return 412, {}
    if url.startswith("/upload"):
        return upload(query, headers, body, f"http://{headers['Host']}{url}")
    if not name:
        return listing(query.get("prefix", ""), query.get("delimiter"))
    if name not in objects:
        return missing
    if query.get("ifGenerationNotMatch") == generation:
        return 304, b""
    if moved:
        return put(moved, objects.pop(name)[0])
    if verb == "DELETE":
        del objects[name]
        return 204, b""
    return (
        download(name, headers["Range"]) if query.get("alt") == "media" else (200, describe(name))
    )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with lock:
            status, content, *more = respond(self.command, self.path, self.headers, body)
        headers = dict(*more)
        if isinstance(content, dict):
            content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def log_message(self, *_):
        pass


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `unshare --net`."
    with socket.socket() as any_socket:  # Sets the flags of the new loopback to "up".
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    environment = {
        "STORAGE_EMULATOR_HOST": address,
        "TENSORSTORE_GCS_HTTP_URL": address,
        "TENSORSTORE_GCS_BACKEND": "gcs",
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,  # Ends the search for credentials.
        "GCE_METADATA_HOST": address.removeprefix("http://"),
        "NO_GCE_CHECK": "true",
        "GCSFS_DEFAULT_PROJECT": "none",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "FSSPEC_GCS_TOKEN": "anon",
    }
    inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    sys.exit(subprocess.run(sys.argv[1:], env=inherited | environment).returncode)


if __name__ == "__main__":
    main()
