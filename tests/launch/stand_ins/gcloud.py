"""gcloud, over folders and local processes. It takes only flags that SDK 528 has.

A slice is a folder, with its `state.json` and a home for each of two workers.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SITE = Path(os.environ["SITE"])


def parse():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    add = parser.add_argument
    add("--zone", required=True)
    add("--project")
    add("--quiet", action="store_true", required=True)  # Nobody is there to answer a prompt.
    match sys.argv[1:5]:
        case ["compute", "tpus", "queued-resources", "list"]:
            add("--format", choices=["json"], required=True)
        case ["compute", "tpus", "queued-resources", "create"]:
            add("name")
            for flag in ("--node-id", "--accelerator-type", "--runtime-version"):
                add(flag, required=True)
            add("--spot", action="store_true")
            add("--reserved", action="store_true")
        case ["compute", "tpus", "queued-resources", "delete"]:
            add("name")
            add("--force", action="store_true", required=True)
        case ["compute", "tpus", "tpu-vm", "ssh" | "scp" as tool]:
            add("name" if tool == "ssh" else "source")
            add("--command" if tool == "ssh" else "destination")
            add("--worker", choices=["all"], required=True)
            add(f"--{tool}-flag", action="append", dest="flags")
            add("--internal-ip", action="store_true")
        case other:
            sys.exit(f"ERROR: no such command: {other}")
    options = parser.parse_args(sys.argv[5:])
    if "flags" in options and "-oBatchMode=yes" not in options.flags:
        parser.error("ssh may ask the terminal for a passphrase, even under --quiet")
    return options


def states(name):
    """The present state, then those that each later `list` moves on to."""
    return json.loads((SITE / "slices" / name / "state.json").read_text())


def write(name, values):
    path = SITE / "slices" / name / "state.json"
    path.with_suffix(".new").write_text(json.dumps(values))
    path.with_suffix(".new").replace(path)


def list_(options):
    found = [{"name": "projects/p/locations/z/queuedResources/a-pod", "state": {"state": "ACTIVE"}}]
    for name in [path.parent.name for path in SITE.glob("slices/*/state.json")]:
        present, *later = states(name)
        found.append({"name": f"projects/p/locations/z/queuedResources/{name}", "state": present})
        if later:
            write(name, later)
    print(json.dumps(found))


def create(options):
    for worker in range(2):
        (SITE / "slices" / options.name / str(worker)).mkdir(parents=True)
    planned = SITE / "next-request.json"
    usual = [{"state": "WAITING_FOR_RESOURCES"}, {"state": "ACTIVE"}]
    write(options.name, json.loads(planned.read_text()) if planned.exists() else usual)
    planned.unlink(missing_ok=True)


def delete(options):
    shutil.rmtree(SITE / "slices" / options.name)


def homes(name):
    found = sorted((SITE / "slices" / name).glob("[01]"))
    if not found or states(name)[0]["state"] != "ACTIVE":
        print("ssh: Connection timed out", file=sys.stderr)
        sys.exit(255)
    return found


def check_agent():
    """Before a copy to several workers, gcloud looks for its key in any agent that has keys."""
    key = SITE / ".ssh/google_compute_engine"
    agent = subprocess.run(["ssh-add", "-L"], capture_output=True, text=True)
    held = key.with_suffix(".pub").read_text().split()[1] in agent.stdout
    if not agent.returncode and not held:
        fail("SSH Key is not present in the SSH agent.")


def fail(message):
    sys.exit(f"ERROR: (gcloud.{'.'.join(sys.argv[1:5])}) {message}")


def scp(options):
    check_agent()
    name, _, path = options.destination.partition(":")
    for home in homes(name):
        shutil.copy(options.source, home / path)


def ssh(options):
    if (SITE / "drop-follow").exists() and " follow" in options.command:
        (SITE / "drop-follow").unlink()
        sys.exit(1)
    found = homes(options.name)
    # gcloud sends a command again after a dropped connection.
    for _ in range(2 if (SITE / "repeat").exists() else 1):
        workers = [
            subprocess.Popen(
                ["bash", "-c", options.command],
                cwd=home,
                env=os.environ | {"HOME": str(home), "FEWSHOT_HOST": home.name},
            )
            for home in found
        ]
        if " follow" in options.command:
            for home in found:
                (home / "following").touch()
        statuses = [worker.wait() for worker in workers]
    sys.exit(next(filter(None, statuses), 0))


with (SITE / "gcloud.jsonl").open("a") as log:
    log.write(json.dumps(sys.argv[1:]) + "\n")
if (SITE / "logged-out").exists():
    fail("You do not currently have an active account selected.")
if (flake := SITE / f"fail-{sys.argv[4]}").exists():
    flake.unlink()
    fail("UNAVAILABLE: The service is currently unavailable.")
{"list": list_, "create": create, "delete": delete, "scp": scp, "ssh": ssh}[sys.argv[4]](parse())
