"""srun, on a cluster whose default is to kill a step when one task fails."""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

SITE = Path(os.environ["SITE"])

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--kill-on-bad-exit", type=int, default=1)
parser.add_argument("--wait", type=int)
parser.add_argument("--cpus-per-task", type=int, required=True)
parser.add_argument("--gpu-bind", choices=["none"])
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()


def environment(index):
    gpus = [*map(str, range(int(os.environ["SLURM_GPUS_ON_NODE"])))]
    local = index % int(os.environ["SLURM_NTASKS_PER_NODE"])
    bound = "SLURM_GPUS_PER_TASK" in os.environ and not options.gpu_bind
    return os.environ | {
        "FEWSHOT_HOST": str(index),
        "SLURM_LOCALID": str(local),
        "CUDA_VISIBLE_DEVICES": gpus[local] if bound else ",".join(gpus),
    }


tasks = [
    subprocess.Popen(options.command, env=environment(index))
    for index in range(int(os.environ["SLURM_NTASKS"]))
]
(SITE / "tasks.json").write_text(json.dumps([task.pid for task in tasks]))
statuses = []
for index, task in enumerate(tasks):
    if any(statuses) and options.kill_on_bad_exit:
        task.kill()
    statuses.append(status := task.wait())
    if status:
        how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
        print(f"srun: error: node: task {index}: {how}", file=sys.stderr)
(SITE / "tasks.json").unlink()
# Any task that a signal killed outranks all that exited.
sys.exit(128 - min(statuses) if min(statuses) < 0 else max(statuses))
