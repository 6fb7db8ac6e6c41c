"""sbatch, which runs the job at once, and again after each requeue, and gives its exit status."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

SITE = Path(os.environ["SITE"])

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("job-name", "nodes", "gpus-per-node", "ntasks-per-node", "cpus-per-task", "time"):
    parser.add_argument(f"--{flag}")
parser.add_argument("--gpus-per-task")
parser.add_argument("--signal")
parser.add_argument("--open-mode", choices=["append", "truncate"])
parser.add_argument("--requeue", action="store_true")

at = next(i for i, word in enumerate(sys.argv) if i and not word.startswith("-"))
directives = []
for line in Path(sys.argv[at]).read_text().splitlines():
    if line.strip() and not line.startswith("#"):
        break
    if line.startswith("#SBATCH "):
        directives.append(line.removeprefix("#SBATCH "))
options = parser.parse_args([*directives, *sys.argv[1:at]])
(SITE / "signal").write_text(options.signal)

script = shutil.copy(sys.argv[at], SITE / "spooled")  # A job cannot see its script's neighbours.
job = {
    "SLURM_JOB_ID": "41",
    "SLURM_NTASKS": str(int(options.nodes) * int(options.ntasks_per_node)),
    "SLURM_NTASKS_PER_NODE": options.ntasks_per_node,
    "SLURM_GPUS_ON_NODE": options.gpus_per_node,
    "SLURM_CPUS_PER_TASK": options.cpus_per_task,
}
if options.gpus_per_task:
    job["SLURM_GPUS_PER_TASK"] = options.gpus_per_task
while True:
    status = subprocess.call([script, *sys.argv[at + 1 :]], env=os.environ | job)
    if not (options.requeue and (SITE / "requeued").exists()):
        sys.exit(status)
    (SITE / "requeued").unlink()
    job["SLURM_RESTART_COUNT"] = str(int(job.get("SLURM_RESTART_COUNT", 0)) + 1)
