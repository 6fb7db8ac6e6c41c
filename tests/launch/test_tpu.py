"""The Cloud TPU launcher, against a stand-in gcloud whose two workers are local processes."""

import json
import os
import re
import shlex
import shutil
import signal

import pytest

from tests.launch.sites import AWKWARD, end

pytestmark = pytest.mark.slow
WORKDIR = "--workdir=gs://bucket/run"  # Nothing opens it.
PREEMPTED = [{"state": name, "stateInitiator": "SERVICE"} for name in ("SUSPENDING", "SUSPENDED")]
FAILED = {"state": "FAILED", "failedData": {"error": {"code": 7, "message": "No such network."}}}


def tpu(site, action, *arguments):
    sizes = ["--type=v5litepod-16", "--poll=0.01"] if action in ("create", "run") else []
    return site.launcher("tpu", action, "pod", "--zone=z", *sizes, *arguments)


def run(site, plan, *options, arguments=()):
    return tpu(site, "run", *options, "--", "train", plan, WORKDIR, *arguments)


def calls(site, verb):
    return [call for call in site.lines("gcloud") if call[3] == verb]


def exists(site):
    return (site.folder / "slices/pod").exists()


def test_a_run_reaches_every_worker_with_its_arguments_unchanged(site):
    setup = """printf '%s|' "it's" "$FEWSHOT_HOST" >note\nprintf done >>note"""
    status, output = end(run(site, "0", f"--setup={setup}", arguments=AWKWARD))
    assert status == 0, output
    assert site.starts() == [[[WORKDIR, *AWKWARD, "--distributed"]]] * 2
    for host in range(2):
        assert f"host {host}, start 0" in output
        note = site.folder / f"slices/pod/{host}/fewshot-jax/note"
        assert note.read_text() == f"it's|{host}|done"
    assert "--spot" not in calls(site, "create")[0]
    assert "billed until it is deleted" in output


def test_only_tracked_files_are_sent_and_the_rest_are_named(site):
    for name in ("my cönfig.py", "removed", "was a file"):
        (site.clone / name).touch()
    (site.clone / ".gitignore").write_text("key\n__pycache__")
    site.run("git", "add", ".")
    (site.clone / "my cönfig.py").write_text("edited")
    for name in ("removed", "was a file"):
        (site.clone / name).unlink()
    for name in ("key", ".env", "launch/token", "notes/a", "was a file/secret"):
        (site.clone / name).parent.mkdir(exist_ok=True)
        (site.clone / name).touch()

    status, output = end(run(site, "0", arguments=["--config=./notes/a"]))
    assert (status, site.lines("gcloud")) == (1, [])
    assert "git does not track ./notes/a" in output

    status, output = end(run(site, "0", arguments=["--config=./my cönfig.py"]))
    assert status == 0, output
    copy = site.folder / "slices/pod/1/fewshot-jax"
    assert (copy / "my cönfig.py").read_text() == "edited"
    for name in ("key", ".git", ".env", "launch/token", "notes", "was a file/secret"):
        assert not (copy / name).exists()
    assert "\n  .env\n  launch/token\n  notes/\n" in output


@pytest.mark.parametrize(
    ("mount", "answer"),
    [
        ("nfs4 10.0.0.2:/share", "mounted"),
        ("fuse.gcsfuse bucket", "mounted"),
        ("ext4 /dev/sdb", "mounted"),
        ("ext4 /dev/root", "local"),  # A bind mount.
        ("ext4 /dev/loop3", "local"),
        ("tmpfs none", "local"),
    ],
)
def test_a_worker_knows_which_folders_outlive_it(site, mount, answer):
    folder, _ = site.mounting()
    (site.folder / "mounts").write_text(f"{folder} {mount}")
    (folder / "out").symlink_to(site.folder / "not yet")
    paths = [folder / "new/run", folder / "out/run", folder / "../run", site.clone]
    answers = [site.run("bash", "launch/worker.sh", "storage", path) for path in paths]
    assert answers == [f"job: {a}\n" for a in (answer, "local", "local", "local files")]


def test_this_machines_own_disk_and_memory_are_found_by_the_real_df(site):
    (site.bin / "df").unlink()
    (site.bin / "df").symlink_to(shutil.which("df"))
    for path in ("/no-such-folder/run", "/dev/shm/no-such-folder"):
        assert site.run("bash", "launch/worker.sh", "storage", path) == "job: local\n"


def test_a_mounted_workdir_is_refused_once_a_new_slice_lacks_the_mount(site):
    folder, setup = site.mounting()
    once = f"{setup}; if [[ -e $SITE/saved-0 ]]; then rm ~/mounts; fi"
    launcher = run(site, "wait,0", once, "--delete", arguments=[f"--workdir={folder}/run"])
    site.await_starts(1)
    site.preempt(PREEMPTED[1])
    status, output = end(launcher)
    assert (status, [*map(len, site.starts())], exists(site)) == (1, [1, 1], False)
    assert "would be lost with the slice" in output


def test_a_refused_workdir_that_holds_files_is_not_deleted_with_its_slice(site):
    status, output = end(run(site, "0", "--delete", arguments=[f"--workdir={site.clone}"]))
    assert (status, site.starts(), exists(site)) == (1, [[], []], True)
    assert "First copy away" in output


def test_the_key_is_ready_before_a_slice_is_requested(site):
    site.environment["SSH_AUTH_SOCK"] = "agent"  # A socket's path must be short.
    site.start("ssh-agent", "-D", "-a", "agent")
    site.until((site.clone / "agent").exists)
    site.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", site.folder / "another")
    site.run("ssh-add", site.folder / "another")
    status, output = end(run(site, "0"))  # There is no key yet, so the agent lacks it.
    assert status == 0, output

    key = site.folder / ".ssh/google_compute_engine"
    site.run("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", "a passphrase", "-f", key)
    assert end(tpu(site, "logs"))[0] == 0

    site.run("ssh-add", "-D")
    before = site.lines("gcloud")
    status, output = end(run(site, "0"))
    assert (status, site.lines("gcloud")) == (1, before)
    assert f"Run `ssh-add {key}`" in output


def test_a_dry_run_prints_what_a_run_calls(site):
    options = ["--spot", "--delete", "--project=p", "--internal-ip", "--create-flag=--reserved"]
    status, printed = end(run(site, "0", "--dry-run", *options, arguments=AWKWARD))
    assert (status, site.lines("gcloud")) == (0, [])

    assert end(run(site, "0", *options, arguments=AWKWARD))[0] == 0
    assert not exists(site)
    made = [c for c in site.lines("gcloud") if c[3] != "list" and "sh status" not in c[5]]

    def steady(words):
        return [re.sub(r"^/.*/(?=fewshot)|(?<=sh start )\w+", "", word) for word in words]

    assert steady(shlex.split(printed)) == steady(w for call in made for w in ["gcloud", *call])
    assert {"--spot", "--reserved", "--runtime-version=v2-alpha-tpuv5-lite"} <= {*made[0]}
    assert all("--project=p" in call for call in site.lines("gcloud"))
    assert all("--internal-ip" in call for call in calls(site, "ssh") + calls(site, "scp"))


def test_a_preempted_slice_is_replaced_and_gets_the_same_code(site):
    launcher = run(site, "wait,0", "--spot")
    site.await_starts(1)
    (site.clone / "edited later").touch()
    site.preempt(*[PREEMPTED[0]] * 9, PREEMPTED[1])
    status, output = end(launcher)
    assert status == 0, output
    assert site.saved()
    assert (len(calls(site, "delete")), len(calls(site, "create"))) == (1, 2)
    assert site.starts() == [[[WORKDIR, "--distributed"]] * 2] * 2
    assert not (site.folder / "slices/pod/0/fewshot-jax/edited later").exists()


def test_workers_that_fall_silent_before_the_state_changes_are_waited_for(site):
    launcher = run(site, "wait,0")
    site.await_starts(1)
    site.until(lambda: "host 1" in launcher.log.read_text())
    for home in (site.folder / "slices/pod").glob("[01]"):
        home.rename(home.with_name(f"gone-{home.name}"))
    for file in site.folder.glob("slices/pod/*/fewshot-jax/.job/pid"):
        os.killpg(os.getpgid(int(file.read_text())), signal.SIGKILL)
    site.until(lambda: "Trying again" in launcher.log.read_text())
    site.set_states(*PREEMPTED)
    assert end(launcher)[0] == 0
    assert len(calls(site, "create")) == 2


def test_a_reboot_restarts_the_run_on_the_same_slice(site):
    launcher = run(site, "wait/134,0")
    site.await_starts(1)
    site.until(lambda: len(site.jobs()) == 1)
    os.killpg(os.getpgid(site.jobs()[0]), signal.SIGKILL)
    assert end(launcher)[0] == 0
    assert (len(calls(site, "create")), [*map(len, site.starts())]) == (1, [2, 2])


def test_a_failure_on_any_worker_is_final(site):
    status, output = end(run(site, "143/134,134/1,0", "--delete"))
    assert (status, [*map(len, site.starts())]) == (1, [2, 2])
    assert "failed with status 1" in output
    assert not exists(site)


def test_a_failed_setup_starts_nothing(site):
    status, output = end(run(site, "0", "--setup=no-such-tool; true"))
    assert (status, site.starts()) == (1, [[], []])
    assert "no-such-tool: command not found" in output
    assert "did not start" in output


def test_failed_calls_neither_end_the_run_nor_start_it_twice(site):
    for fault in ("repeat", "drop-follow"):
        site.mark(fault)
    for verb in ("list", "create", "scp", "ssh", "delete"):
        site.mark(f"fail-{verb}")
    launcher = run(site, "wait,0", "--delete")
    site.until(lambda: "host 1" in launcher.log.read_text())
    site.mark("finish")
    assert end(launcher)[0] == 0
    assert ([*map(len, site.starts())], exists(site)) == ([1, 1], False)
    assert launcher.log.read_text().count("UNAVAILABLE") == 5


def test_ctrl_c_leaves_the_run_going_and_the_same_command_picks_it_up(site):
    first = run(site, "wait", "--delete")
    site.await_starts(1)
    os.killpg(first.pid, signal.SIGINT)
    assert end(first)[0] == 130

    status, output = end(run(site, "wait", "--delete", arguments=["--config.fold=1"]))
    assert status == 1
    assert "running another command" in output
    assert len(site.jobs()) == 2

    again, logs = run(site, "wait"), tpu(site, "logs")
    site.until(lambda: all("host 0, start 0" in p.log.read_text() for p in (again, logs)))
    site.mark("finish")
    assert (end(again)[0], end(logs)[0]) == (0, 0)
    assert (len(calls(site, "scp")), [*map(len, site.starts())]) == (1, [1, 1])


def test_stop_saves_and_is_not_restarted_until_asked(site):
    launcher = run(site, "wait,0")
    site.await_starts(1)
    assert end(tpu(site, "stop"))[0] == 0
    assert site.saved()
    assert (end(launcher)[0], [*map(len, site.starts())]) == (130, [1, 1])
    assert end(run(site, "wait,0"))[0] == 0


def test_a_slice_that_a_user_deletes_is_not_requested_again(site):
    launcher = run(site, "wait,0")
    site.await_starts(1)
    site.preempt({"state": "SUSPENDED", "stateInitiator": "USER"})
    status, output = end(launcher)
    assert (status, len(calls(site, "create"))) == (1, 1)
    assert "pod was deleted" in output


def test_a_failed_request_says_why_and_the_next_one_replaces_it(site):
    (site.folder / "next-request.json").write_text(json.dumps([{"state": "ACCEPTED"}, FAILED]))
    status, output = end(tpu(site, "create"))
    assert status == 1
    assert "No such network." in output

    assert end(tpu(site, "create"))[0] == 0
    assert end(tpu(site, "create"))[0] == 0
    assert len(calls(site, "create")) == 2
    assert end(tpu(site, "delete"))[0] == 0
    assert not exists(site)


def test_a_slice_preempted_while_it_is_provisioned_is_requested_again(site):
    (site.folder / "next-request.json").write_text(json.dumps([{"state": "ACCEPTED"}, *PREEMPTED]))
    assert end(tpu(site, "create"))[0] == 0
    assert len(calls(site, "create")) == 2


def test_gclouds_own_error_is_shown_at_once(site):
    site.mark("logged-out")
    status, output = end(run(site, "0"))
    assert (status, len(site.lines("gcloud"))) == (1, 1)
    assert "active account" in output


@pytest.mark.parametrize(
    ("missing", "message"), [("bin/gcloud", "not on PATH"), ("a clone/.git", "must be a git clone")]
)
def test_what_is_missing_here_is_named(site, missing, message):
    shutil.move(site.folder / missing, site.folder / "away")
    status, output = end(run(site, "0"))
    assert (status, site.lines("gcloud")) == (1, [])
    assert message in output
