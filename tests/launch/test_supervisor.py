"""The supervisor, in this process, against a cloud whose calls fail as each test plans."""

from pathlib import Path

import pytest

from fewshot_jax.errors import InputError
from launch import gcloud, supervisor
from launch.gcloud import GcloudError, PermanentError, WorkerError
from launch.slices import Slice

JOB = supervisor.Job(["train"], "/mnt/run", Path("code.tar.gz"), "")
CALLS = ("list", "create", "scp", "unpack", "install", "storage", "start", "follow", "status")


class Cloud:
    """Its job is preempted `preemptions` times, and then ends with `statuses`."""

    def __init__(self):
        self.state, self.job, self.calls, self.starts = None, ["none"], [], set()
        self.preemptions, self.statuses, self.requests = 0, [0], []
        self.before = self.after = lambda name: None  # May raise.

    def __call__(self, command):
        words = command[6].split() if command[4] == "ssh" else []
        name = command[4] if not words else words[7].rstrip(";") if "bash" in words else "unpack"
        self.calls.append(name)
        self.before(name)
        answer = self.serve(name, words)
        self.after(name)
        return answer

    def serve(self, name, words):
        match name:
            case "list":
                return f'[{{"name": "a/pod", "state": {self.state}}}]' if self.state else "[]"
            case "create":
                assert not self.state, "ALREADY_EXISTS"
                self.state = self.requests.pop(0) if self.requests else '{"state": "ACTIVE"}'
            case "delete":
                assert self.state, "NOT_FOUND"
                self.state, self.job = None, ["none"]
            case "start":
                self.starts.add(words[8])
                self.job = [f"running {JOB.digest}"]
            case "follow" if self.preemptions:
                self.preemptions -= 1
                self.state = '{"state": "SUSPENDED", "stateInitiator": "SERVICE"}'
            case "follow":
                self.job = [f"exited {status}" for status in self.statuses]
            case "storage":
                return "job: mounted"
        return "\n".join(f"job: {job}" for job in self.job)

    def run(self, restarts=5):
        boss = supervisor.Supervisor(Slice("pod", "z"), [], poll=0)
        status = boss.run(JOB, restarts)
        boss.delete()
        return status


@pytest.fixture
def cloud(monkeypatch):
    cloud = Cloud()
    monkeypatch.setattr(gcloud, "call", cloud)
    monkeypatch.setattr(gcloud, "read", cloud)
    return cloud


def failing(when, kind=GcloudError):
    def hook(name):
        if when(name):
            raise kind("It failed.")

    return hook


@pytest.mark.parametrize("moment", ["before", "after"])
def test_any_one_call_may_fail_whether_or_not_it_took_effect(cloud, moment):
    cloud.preemptions = 1
    assert cloud.run() == 0
    assert {*cloud.calls} == {*CALLS, "delete"}
    for number in range(1, len(cloud.calls) + 1):
        cloud.__init__()
        cloud.preemptions = 1
        setattr(cloud, moment, failing(lambda _, number=number: len(cloud.calls) == number))
        assert (cloud.run(), len(cloud.starts), cloud.state) == (0, 2, None), cloud.calls


@pytest.mark.parametrize("name", sorted({*CALLS, "delete"} - {"follow"}))
@pytest.mark.parametrize(
    ("kind", "tries", "message"),
    [(GcloudError, supervisor.PATIENCE, "Gave up on pod"), (PermanentError, 1, "It failed")],
)
def test_a_call_that_keeps_failing_is_given_up(cloud, name, kind, tries, message):
    cloud.before = failing(name.__eq__, kind)
    with pytest.raises(InputError, match=message):
        cloud.run()
    assert cloud.calls.count(name) == tries


def test_a_failed_install_is_not_tried_again_but_a_failed_question_is(cloud):
    cloud.before = failing(lambda name: name == "install" or len(cloud.calls) == 5, WorkerError)
    assert (cloud.run(), cloud.calls.count("install"), cloud.starts) == (1, 1, set())
    assert cloud.calls[4] == "status"


def test_a_request_that_found_no_capacity_is_made_again(cloud):
    cloud.requests = ['{"state": "FAILED", "failedData": {"error": {"code": 8}}}'] * 2
    assert (cloud.run(), cloud.calls.count("create")) == (0, 3)


@pytest.mark.parametrize(
    ("statuses", "status", "starts"),
    [([0, 1], 1, 1), ([134, 1], 1, 1), ([130, 134], 130, 1), ([134, 143], 143, 3)],
)
def test_hosts_may_end_with_different_statuses(cloud, statuses, status, starts):
    cloud.statuses = statuses
    assert (cloud.run(restarts=2), len(cloud.starts)) == (status, starts)


OURS = "ERROR: (gcloud.compute.tpus.queued-resources"
REFRESH = "There was a problem refreshing your current auth tokens: {}\nPlease run:\n\n  $ gcloud auth login"  # noqa: E501


@pytest.mark.parametrize(
    ("status", "errors", "kind"),
    [
        (2, f"{OURS}.create) unrecognized arguments: --reserve", PermanentError),
        (1, f"{OURS}.list) PERMISSION_DENIED: Cloud TPU API has not been used", PermanentError),
        (1, f"{OURS}.create) NOT_FOUND: Reservation not found", PermanentError),
        (1, f'Waiting...\n{OURS}.create) {{\n  "code": 3,\n  "message": "Bad"\n}}', PermanentError),
        (1, f"{OURS}.list) {REFRESH.format('invalid_grant: Bad Request')}", PermanentError),
        (1, f"{OURS}.list) {REFRESH.format('Max retries exceeded')}", GcloudError),
        (1, f'{OURS}.create) {{\n  "code": 13,\n  "message": "Internal"\n}}', GcloudError),
        (1, f"{OURS}.create) RESOURCE_EXHAUSTED: Quota exceeded", GcloudError),
        (1, "ERROR: (gcloud.compute.tpus.tpu-vm.ssh) NOT_FOUND: No such node", GcloudError),
        (1, "ERROR: gcloud crashed (ConnectionError): Connection aborted.", GcloudError),
        (255, "ERROR: (gcloud.storage.cp) PERMISSION_DENIED\nConnection reset", GcloudError),
        (gcloud.WORKER_FAILED, "ERROR: (gcloud.storage.cp) PERMISSION_DENIED", WorkerError),
    ],
)
def test_gclouds_errors_are_told_apart(status, errors, kind):
    assert gcloud._kind(status, errors) is kind
