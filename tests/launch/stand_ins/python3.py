"""A worker's pip, and the uv that it installs, which gives the tests' own environment."""

import os
import sys
from pathlib import Path

match sys.argv[1:]:
    case ["-m", "pip", "install", "--quiet", "--target", folder, "uv"]:
        Path(folder, "bin").mkdir(parents=True)
        Path(folder, "bin", "uv").symlink_to(Path(os.environ["PATH"], "python3"))
    case ["sync", *flags] if "tpu" in flags and Path("uv.lock").exists():
        if not Path(".venv").exists():
            Path(".venv").symlink_to(os.environ["SITE_VENV"])
    case other:
        sys.exit(f"Unexpected: {other}")
