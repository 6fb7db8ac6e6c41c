"""scontrol, which knows only how to requeue the one job."""

import os
import sys
from pathlib import Path

assert sys.argv[1:] == ["requeue", "41"]
Path(os.environ["SITE"], "requeued").touch()
