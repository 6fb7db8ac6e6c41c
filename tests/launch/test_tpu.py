"""The Cloud TPU launcher, against a stand-in gcloud whose two workers are local processes."""

import json
import os
import re
import shlex
import shutil
import signal

import pytest

from tests import docs
from tests.launch.sites import AWKWARD, end

WORKDIR = "--workdir=gs://bucket/run"  # Nothing opens it.
ACTIVE = {"state": "ACTIVE"}
PREEMPTED = [{"state": name, "stateInitiator": "SERVICE"} for name in ("SUSPENDING", "SUSPENDED")]
FAILED = {"state": "FAILED", "failedData": {"error": {"message": "There is no capacity."}}}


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


def test_the_upload_has_new_files_and_no_ignored_ones(site):
    for name, text in {".gitignore": "key", "key": "", "my cönfig.py": ""}.items():
        (site.clone / name).write_text(text)
    assert end(run(site, "0"))[0] == 0
    uploaded = {path.name for path in (site.folder / "slices/pod/1/fewshot-jax").iterdir()}
    assert uploaded & {"key", ".git", "my cönfig.py"} == {"my cönfig.py"}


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


@pytest.mark.parametrize(
    ("action", "word"),
    [("create", "--node-id=pod"), ("logs", "follow"), ("stop", "stop"), ("delete", "--force")],
)
def test_each_action_has_a_dry_run(site, action, word):
    status, printed = end(tpu(site, action, "--dry-run"))
    assert (status, site.lines("gcloud")) == (0, [])
    assert word in printed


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
    site.until(lambda: "No answer" in launcher.log.read_text())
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


def test_restarts_are_limited(site):
    status, output = end(run(site, "143,143,0", "--restarts=1"))
    assert (status, [*map(len, site.starts())]) == (143, [2, 2])
    assert "Gave up after 1 restarts" in output


@pytest.mark.parametrize("plan", ["0/1", "134/1"])
def test_a_failure_on_any_worker_is_final(site, plan):
    status, output = end(run(site, f"{plan},0", "--delete"))
    assert (status, [*map(len, site.starts())]) == (1, [1, 1])
    assert "failed with status 1" in output
    assert not exists(site)


def test_a_failed_setup_starts_nothing(site):
    status, output = end(run(site, "0", "--setup=no-such-tool; true"))
    assert (status, site.starts()) == (1, [[], []])
    assert "no-such-tool: command not found" in output
    assert "did not start" in output


def test_dropped_connections_neither_end_the_run_nor_start_it_twice(site):
    site.mark("repeat")
    site.mark("drop-follow")
    launcher = run(site, "wait,0")
    site.until(lambda: "host 1" in launcher.log.read_text())
    site.mark("finish")
    assert end(launcher)[0] == 0
    assert [*map(len, site.starts())] == [1, 1]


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
    assert "There is no capacity." in output

    assert end(tpu(site, "create"))[0] == 0
    assert end(tpu(site, "create"))[0] == 0
    assert len(calls(site, "create")) == 2
    assert end(tpu(site, "delete"))[0] == 0
    assert not exists(site)


def test_a_slice_preempted_while_it_is_provisioned_is_requested_again(site):
    (site.folder / "next-request.json").write_text(json.dumps([{"state": "ACCEPTED"}, *PREEMPTED]))
    assert end(tpu(site, "create"))[0] == 0
    assert len(calls(site, "create")) == 2


def test_a_slice_that_never_answers_is_left_alone(site):
    (site.folder / "slices/pod").mkdir(parents=True)
    site.set_states(ACTIVE)
    status, output = end(run(site, "0", "--delete"))
    assert (status, exists(site)) == (1, True)
    assert "cannot be reached" in output


def test_gclouds_own_error_is_shown_at_once(site):
    site.mark("logged-out")
    status, output = end(run(site, "0"))
    assert (status, len(site.lines("gcloud"))) == (1, 1)
    assert "active account" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run pod --type=v4-8 -- train", "must outlive the slice"),
        ("run pod --type=v4-8 -- train --workdir runs/a", "must outlive the slice"),
        ("run pod --type=v4-8", "needs a command"),
        ("delete pod -- train", "no other action"),
        ("delete me@pod", "cannot name a slice"),
        ("create pod --type=v5e-16", "v5litepod-16"),
        ("create pod --type=v4-8 --poll=0", "not a positive number"),
        ("run pod --type=v4-8 --restarts=-1", "not a whole number"),
    ],
)
def test_bad_input_is_refused_before_any_call(site, arguments, message):
    action, *rest = arguments.split()
    status, output = end(site.launcher("tpu", action, "--zone=z", *rest))
    assert status
    assert message in output
    assert "Traceback" not in output
    assert not site.lines("gcloud")


@pytest.mark.parametrize(
    ("missing", "message"), [("bin/gcloud", "not on PATH"), ("a clone/.git", "must be a git clone")]
)
def test_what_is_missing_here_is_named(site, missing, message):
    shutil.move(site.folder / missing, site.folder / "away")
    status, output = end(run(site, "0"))
    assert (status, site.lines("gcloud")) == (1, [])
    assert message in output


def test_the_manuals_command_is_accepted(site):
    words = shlex.split(docs.code("launch.md", "## Cloud TPU").replace("\\\n", ""))
    status, printed = end(site.launcher("tpu", words[3], "--dry-run", *words[4:]))
    assert status == 0, printed
    assert "vat_jax.main" in printed
