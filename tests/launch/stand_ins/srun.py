"""srun, on a cluster whose default is to kill a step when one task fails."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

SITE = Path(os.environ["SITE"])

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--kill-on-bad-exit", type=int, default=1)
parser.add_argument("--wait", type=int)
parser.add_argument("--cpus-per-task", type=int, required=True)
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()

tasks = [
    subprocess.Popen(options.command, env=os.environ | {"FEWSHOT_HOST": str(index)})
    for index in range(int(os.environ["SLURM_NTASKS"]))
]
(SITE / "tasks.json").write_text(json.dumps([task.pid for task in tasks]))
statuses = []
for task in tasks:
    if any(statuses) and options.kill_on_bad_exit:
        task.kill()
    statuses.append(task.wait())
(SITE / "tasks.json").unlink()
sys.exit(max(128 - status if status < 0 else status for status in statuses))
