"""df, on a machine with a boot disk and whatever `mounts` lists: a folder, type and source each."""

import os
import sys
from pathlib import Path

assert sys.argv[1] == "--output=fstype,source"
table = Path(os.environ["HOME"], "mounts")
mounts = ["/ ext4 /dev/root", *(table.read_text().splitlines() if table.exists() else [])]
path = Path(sys.argv[2]).resolve(strict=True)
found = [rest for folder, *rest in map(str.split, mounts) if path.is_relative_to(folder)]
print("Type Filesystem", " ".join(found[-1]), sep="\n")
