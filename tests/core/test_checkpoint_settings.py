"""What `checkpoint.url` and `checkpoint.framework` make of a plan, a pod, a Slurm script and the plugin's output."""

import subprocess

import pytest

from cli.plugin import NOON, UID, job, lines, plan, run, stored, stream
from dispatch_adapters.kubernetes.manifests.plain_pod import plain_pod
from dispatch_adapters.kubernetes.pod import termination_message
from dispatch_adapters.kubernetes.pod.signals import PodSignals
from dispatch_adapters.kubernetes.pod.watches import POD_WATCH
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.cli.commands import status
from dispatch_operator.client import rerun
from dispatch_operator.core import checkpoints, identity
from dispatch_operator.core.port import JobRef, Request
from dispatch_operator.runner import helper_files
from planner.planning import planned, refused
from runner.checkpoint_rig import SHELLS

URL = "s3://bucket/team"
BOTH = {"url": URL, "framework": "transformers"}
EXECUTION = {"id": "e", "epoch": 1, "submission": 1, "attempt": 1, "startedAt": NOON}
SLURM = {
    "apiVersion": API_VERSION,
    "kind": "DispatchBackend",
    "metadata": {"name": "hpc"},
    "spec": {"adapter": "slurm", "namespaces": ["default"], "settings": {"local": True, "directory": "/scratch"}},
}


def request(submission=1, **fields):
    spec = JobSpec.model_validate({"image": "busybox", "command": ["true"]} | fields)
    resolved = planned(fields).resolved
    return Request(JobRef("team", "train", UID), spec, resolved, submission, 1, submission, ran_before=submission > 1)


def variables(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize("url", ["s3://bucket", "gs://b/a/b/", "az://container/run=1"])
def test_a_url_names_a_bucket_and_perhaps_a_folder(url):
    assert f"Checkpoints go to {url}," in " ".join(planned({"checkpoint": {"url": url}}).summary)


@pytest.mark.parametrize(
    "url",
    ["", "bucket/a", "https://b/a", "file:///a", "s3://", "s3://b//a", "s3://b/../a", "s3://k:s@b", "s3://b/$(a)"],
)
def test_a_bad_url_is_refused_with_an_example(url):
    message = refused("Invalid", 1, {"checkpoint": {"url": url}})

    assert "spec.checkpoint.url" in message
    assert "s3://bucket/folder" in message


@pytest.mark.parametrize(
    ("checkpoint", "words"),
    [
        ({"url": URL, "claimName": "c"}, "exactly one of claimName, volume, path and url"),
        ({"framework": "lightning"}, "exactly one of claimName, volume, path and url"),
        ({"url": URL, "mode": "shared"}, "spec.checkpoint.url: needs published checkpoints"),
        ({"path": "/c", "framework": "lightning", "mode": "shared"}, "spec.checkpoint.framework: needs published"),
        ({"path": "/c", "framework": "keras"}, "transformers"),
    ],
)
def test_settings_that_do_not_fit_are_refused(checkpoint, words):
    assert words in refused("Invalid", 1, {"checkpoint": checkpoint})


@pytest.mark.parametrize("capability", ["CheckpointUrl", "CheckpointFramework"])
def test_a_backend_that_lacks_the_capability_refuses_only_jobs_that_need_it(capability):
    lacking = {"capabilities": {capability: "No"}}

    assert capability in refused("Unsupported", 3, {"checkpoint": BOTH}, **lacking)
    assert planned({"checkpoint": {"path": "/c"}}, **lacking).checkpoint == "isolated"


@pytest.mark.parametrize(("nodes", "launcher", "code"), [(2, "none", 1), (1, "none", 0), (2, "srun", 0)])
def test_on_slurm_every_node_needs_a_rank_to_name_its_part(nodes, launcher, code):
    result = plan(stream(SLURM, job(backend="hpc", nodes=nodes, slurm={"launcher": launcher}, checkpoint=BOTH)))

    assert (result.exit_code, "with launcher none" in result.stdout) == (code, code == 1)


def test_plan_and_drill_say_where_checkpoints_go_and_what_is_not_fenced():
    rules = [{"causes": ["node-lost"], "action": "resubmit", "budget": 1}]
    text = stream(job(nodes=2, checkpoint=BOTH, policy={"rules": rules}))

    printed = " ".join(run("plan", "--offline", "-f", "-", stdin=text).stdout.split())
    drilled = run("drill", "--offline", "-f", "-", "node-lost", "none", stdin=text)

    assert "The Transformers Trainer resumes and publishes by itself" in printed
    assert "is not fenced" in printed
    assert "once all 2 nodes have published their part" in printed
    assert (drilled.exit_code, "succeed" in drilled.stdout.lower(), "Warning" in drilled.stdout) == (0, True, False)


def test_a_batch_is_planned_and_refused_in_the_words_of_its_template():
    def verdict(**checkpoint):
        spec = {"template": {"image": "busybox", "checkpoint": checkpoint}, "sweep": {"command": ["t"], "count": 4}}
        return lines(plan(stream(job() | {"kind": "DispatchBatch", "spec": spec | {"groupSize": 2, "asArray": True}})))

    assert (
        f"Checkpoints go to {URL}, which needs obstore and credentials in the job."
        in (verdict(**BOTH)[0]["plan"]["summary"])
    )
    assert verdict(url=URL, mode="shared")[0]["refusal"]["message"].startswith("spec.template.checkpoint.url")


@pytest.mark.parametrize(("array", "parts"), [(False, "2"), (True, "1")])
def test_a_pod_stages_in_a_folder_of_its_own_and_is_told_the_bucket(array, parts):
    other = UID.replace("1", "9")
    pod = plain_pod(request(nodes=2, array=array, checkpoint=BOTH | {"url": f"{URL}/", "resumeFrom": other}), 1)

    assert {"name": "dispatch-checkpoints", "emptyDir": {}} in pod["spec"]["volumes"]
    told = {name.removeprefix("DISPATCH_CHECKPOINT_"): value for name, value in variables(pod).items()}
    assert (told["URL"], told["FROM"], told["PARTS"]) == (f"{URL}/{UID}", f"{URL}/{other}", parts)
    assert told["FRAMEWORK"] == "transformers"
    assert told["DIR"].startswith(f"/dispatch/checkpoints/{UID}/exec/")


@pytest.mark.parametrize("report", [False, True])
def test_a_later_execution_is_told_so_even_in_a_batchs_job(report):
    pods = [plain_pod(request(submission, checkpoint=BOTH, report=report), 0) for submission in (1, 2)]

    assert [variables(pod).get("DISPATCH_CHECKPOINT_RERUN") for pod in pods] == [None, "1"]


def test_rerun_keeps_the_bucket_and_the_framework_and_resumes():
    new = rerun.copy_of(stored({"executions": [EXECUTION]}, checkpoint=BOTH), "new")

    rerun.resume_job(new, new.old, from_scratch=False)

    assert new.spec["checkpoint"] == BOTH | {"resumeFrom": UID}


def test_status_and_rerun_pass_on_the_warning(capsys):
    record = {"executions": [EXECUTION], "checkpointWarning": "Call the helper."}
    old = stored(record, {"creationTimestamp": NOON}, checkpoint=BOTH)

    status._print_details(old, None)
    rerun.resume_job(new := rerun.copy_of(old, "new"), old, from_scratch=False)

    assert "Warning: Call the helper." in capsys.readouterr().out
    assert "--from-scratch" in new.remarks[0]


@pytest.mark.parametrize(
    ("ended", "container", "called"),
    [
        ({"exitCode": 0, "message": checkpoints.UNUSED_MARK}, {}, False),
        ({"exitCode": 0}, {}, True),
        ({"exitCode": 1, "message": "the end of its log"}, {}, True),
        ({"exitCode": 0, "message": "a message of its own"}, {}, None),
        ({"exitCode": 0}, {"terminationMessagePath": "/elsewhere"}, None),
        ({"exitCode": 137, "reason": "ContainerStatusUnknown"}, {}, None),
    ],
)
def test_a_pods_termination_message_says_whether_it_called_the_helper(ended, container, called):
    state = {"terminated": {"startedAt": NOON} | ended}
    pod = {
        "metadata": {"namespace": "team", "name": "p", "uid": "u"},
        "spec": {"containers": [{"name": "main"} | container]},
        "status": {"containerStatuses": [{"name": "main", "state": state}]},
    }

    signals = PodSignals(POD_WATCH.trim(pod), None)

    assert signals.as_object(1, 1, 0).helper_called is called
    assert checkpoints.UNUSED_MARK not in termination_message.output(signals)


@pytest.fixture(params=SHELLS.values(), ids=SHELLS)
def rank(request, tmp_path):
    return lambda *arguments, **options: run_rank(request.param, tmp_path, *arguments, **options)


def run_rank(shell, folder, script, submission=1, rank="0", framework=None, **fields):
    """Runs the wrapper with the real helper. Gives its output, and whether it left its mark."""
    helper = folder / "dispatch-checkpoint"
    helper.write_text(helper_files()[helper.name])
    helper.chmod(0o755)
    checkpoint = {"path": str(folder)} | ({"framework": framework} if framework else {})
    asked = request(submission, command=["sh", "-c", script], checkpoint=checkpoint, **fields)
    env = identity.environment(asked, rank=rank, leader="", checkpoints=str(folder))
    env |= {"PATH": f"{folder}:/usr/bin:/bin", "DISPATCH_HELPERS": str(folder)}
    env["DISPATCH_CHECKPOINT_UNUSED"] = str(folder / "mark")
    with (folder / "output").open("w") as output:
        subprocess.run([*shell, *identity.argv(asked.spec)[1:]], env=env, stdout=output, check=True, timeout=60)
    return (folder / "output").read_text(), (folder / "mark").read_text().startswith(checkpoints.UNUSED_MARK)


def test_only_rank_0_of_a_rerun_says_that_the_helper_was_never_called(rank):
    assert rank("true") == rank("true", 2, rank="1") == ("", True)
    assert checkpoints.helper_called(rank("true", 2)[0]) is False


def test_a_job_that_calls_the_helper_from_any_rank_gets_no_output(rank):
    assert rank("dispatch-checkpoint resume >/dev/null 2>&1", rank="1") == ("", False)
    assert rank("true", 2) == ("", True)


def test_a_rerun_that_calls_the_helper_takes_the_words_back(rank, tmp_path):
    taken_back = f"until grep -q 'called now' {tmp_path}/output; do sleep 0.1; done"

    output, marked = rank(f"dispatch-checkpoint resume; {taken_back}", 2)

    assert (checkpoints.helper_called(output), marked) == (True, False)


def test_the_hook_goes_before_the_pythonpath_that_setup_chose(rank, tmp_path):
    output, _ = rank("printenv PYTHONPATH", framework="lightning", setup=["export PYTHONPATH=/own"])

    assert output == f"{tmp_path}/inject:/own\n"
