"""A cheap host of a run, with its exit statuses. It notes each start, and each save.

Its first argument has a word for each start: an exit status, one for each host (`0/1`), or `wait`.
A negative status is a signal that kills it.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

site, host = Path(os.environ["SITE"]), int(os.environ.get("FEWSHOT_HOST", 0))
starts = site / f"starts-{host}.jsonl"
start = len(starts.read_text().splitlines()) if starts.exists() else 0
plans = sys.argv[1].split(",")[start].split("/")
plan = plans[host % len(plans)]


def save(number, frame):
    time.sleep(0.2 * host)  # Hosts do not finish together.
    (site / f"saved-{host}").touch()
    sys.exit(128 + number)


signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGINT, save)
print(f"host {host}, start {start}", flush=True)
with starts.open("a") as log:
    log.write(json.dumps(sys.argv[2:]) + "\n")
while plan == "wait" and not (site / "finish").exists():
    time.sleep(0.05)
if plan.startswith("-"):
    os.kill(os.getpid(), -int(plan))
sys.exit(0 if plan == "wait" else int(plan))
