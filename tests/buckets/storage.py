"""Cloud Storage's JSON API in memory, as far as gcsfs, TensorStore and Orbax use it."""

import base64
import hashlib
import itertools
import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

NAME = "bucket"
objects, uploads, generations = {}, {}, itertools.count(1)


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
    if urlsplit(url).path.startswith("/upload"):
        return upload(query, headers, body, url)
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
