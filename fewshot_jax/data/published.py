"""The benchmarks' lists, from their authors' repositories or a folder, hash-checked."""

import hashlib
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.runtime import files

URL = (
    "https://raw.githubusercontent.com/Seokju-Cho/Volumetric-Aggregation-Transformer/"
    "5534a15ca3808e5d85c742a075debf6d0eac5a45/data/splits"
)
PATNET_URL = (
    "https://raw.githubusercontent.com/slei109/PATNet/0155c5fe9212f46ce98c6c32c495008e92bb4795/data"
)
SHA256 = {
    "coco/trn/fold0.pkl": "5a94e113d8c150a7e20723360dd9779eaa1305ccddc28dff4501e29ed3df5c45",
    "coco/trn/fold1.pkl": "69629cdd84fd57b3bb4e281b5bf65440f7ecf9b62eb119f1d8d7fe78b0fb02a8",
    "coco/trn/fold2.pkl": "594adc4b8ebecf9b8b559284f334ff3dd3fa3c150317cbc6ce7917ce81a08c03",
    "coco/trn/fold3.pkl": "07b38ccc9e15ebfd1ab6288eeaad3a5f289bbba3419807212169fd44b89cc5c5",
    "coco/val/fold0.pkl": "96002389be83b4730d13b814398f54eb2baf5c3283598ec2288d60624d6ef9c3",
    "coco/val/fold1.pkl": "a34deecdf2858fc436f5ea4d5a2d46b6674ce09f7ebce41c34b694116381fa56",
    "coco/val/fold2.pkl": "0f275c5e9bf538f6ef8a95054f6daf2519b53785c4ab7fd07e633dda57dac1e5",
    "coco/val/fold3.pkl": "927597bd78036a460abdab243330667af6ceffdb483bc3331ae55d148f00c449",
    "fss/test.txt": "26f1b9e9dd0c4a58c01db306aeb5bccb5de361d544ec1b15f219efc4b74c0bf1",
    "fss/trn.txt": "815bce03f2502719ba3bd9c1f79111b74ec8ab63e6111830ff7312de49b1cf17",
    "fss/val.txt": "9cac02c58602f2789b4e6393200e450e3ba1edae6673d6a87ae2063d0c547aee",
    "isic/class_id.csv": "2c331fe8d3e789d29d44e684df39ea206cfbb1f5bbb3adfb207c025b69fc6b3e",
    "pascal/trn/fold0.txt": "40fded8be6afbc4b70953277f2a178af8055cddd4e73fb4646b7bf19704b9da2",
    "pascal/trn/fold1.txt": "558167c3c6fea0cda1bb7c7a275e66d5de7bc13cbc97e00c5872ac84d5f0954e",
    "pascal/trn/fold2.txt": "d07e35f4a4ae95774c619bafb57d65d682dbd5b9f33c7f71a4f5cef8e3f99609",
    "pascal/trn/fold3.txt": "ffe09100c0c4d9c19d074a33b0f29fe5a89a730579ba39a9f9e908186298ac17",
    "pascal/val/fold0.txt": "748e2f4732ac502cb3aa1f3768936b394bd7ba4e611ac5bf959291a268e249df",
    "pascal/val/fold1.txt": "afce1929e4dacbc13c07f9a26d4ce7738d415e1b18443fe173e58303836f5c14",
    "pascal/val/fold2.txt": "50b1f5218e8f882ca65d85da5be230b978a70067e9b3e0e9fca1528f546bd7fb",
    "pascal/val/fold3.txt": "c3825d7c52d1608d4c62c5b85d6ef3f74cf5898032bc068a94c971df17bdf71a",
}


def read(names: Sequence[str], folder: str | None) -> list[bytes]:
    """Returns the lists' exact contents. Without a folder, each is downloaded once."""
    root = files.user_path(folder) if folder else files.cache_directory() / "splits"
    contents, faults = [], []
    for name in names:
        path = root / name
        content = _restored(name, path.read_bytes()) if path.is_file() else b""
        if not folder and not _is_published(name, content):
            content = _restored(name, _download(name))
            if _is_published(name, content):
                files.write(path, content)
        if not _is_published(name, content):
            where = path if folder else _origin(name)[0]
            faults.append(f"{where}: {'wrong SHA-256' if content else 'missing or empty'}")
        contents.append(content)
    remedy = _origin(names[0])[1]
    require(not faults, f"These are not the published lists:{listing(faults)}\n{remedy}")
    return contents


def _origin(name: str) -> tuple[str, str]:
    """Returns a list's address, and what to do without it."""
    if name.startswith("isic/"):
        return f"{PATNET_URL}/{name}", (
            "Copy data from github.com/slei109/PATNet at 0155c5f, and give that folder as "
            "data.splits."
        )
    return f"{URL}/{name}", (
        "Copy data/splits from github.com/Seokju-Cho/Volumetric-Aggregation-Transformer at "
        "5534a15, and give that folder as data.splits, or as --splits to `fewshot episodes`."
    )


def _restored(name: str, content: bytes) -> bytes:
    """Undoes what Git does to line ends. Some lists are published with Windows' own."""
    unix = content.replace(b"\r\n", b"\n")
    forms = unix, unix.replace(b"\n", b"\r\n")
    return next((form for form in forms if _is_published(name, form)), content)


def _is_published(name: str, content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == SHA256[name]


def _download(name: str) -> bytes:
    url, remedy = _origin(name)
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.read()
    except (OSError, HTTPException) as error:
        raise InputError(f"Could not download {url} ({error}). {remedy}") from None
