"""Jobs and batches that are as large, or as deep, as the real API server stores."""

import json
from collections import Counter

import pytest

from dispatch_operator.api.names import API_VERSION
from harness.batches import Batch
from harness.jobs import AWAIT_GO, resubmit, sh, unique
from harness.waiting import until

UNSCHEDULED = {"schedulerName": "nobody"}


def variables(kilobytes, letter="x"):
    return {f"V{number}": letter * 100_000 for number in range(kilobytes // 100)}


def dispatch(space, *arguments, stdin=None):
    scope = () if "-A" in arguments else ("-n", space.name)
    done = space.kube.kubectl("dispatch", *arguments, *scope, stdin=stdin, check=False)
    assert "Traceback" not in done.stderr
    return done


def planned(space, manifest, *flags):
    return json.loads(dispatch(space, "plan", "-f", "-", "-o", "json", *flags, stdin=json.dumps(manifest)).stdout)


TOO_LARGE = {
    "env entries": (
        {"pod_spec": {"containers": [{"name": "side", "env": [{"name": f"V{n}"} for n in range(60_000)]}]}},
        "spec.pod.spec.containers[1].env",
        "40,000",
    ),
    "tolerations": ({"pod_spec": {"tolerations": [{}] * 400_000}}, "spec.pod.spec.tolerations", "40,000"),
    "ranks times size": ({"nodes": 512, "env": variables(500)}, "spec.env", "100 MiB"),
    "dollars": ({"env": variables(900, "$")}, "spec.env", "1,400 KiB"),
}


@pytest.mark.parametrize(("fields", "field", "limit"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_job_past_a_limit_is_refused_and_makes_no_pod(space, fields, field, limit):
    job = space.run(["true"], **fields)

    message = job.reaches("Refused")["refusal"]["message"]

    assert message.startswith(f"{field}: ")
    assert f"past the limit of {limit}; " in message
    assert not job.pods()
    job.delete()


def test_annotations_may_not_take_the_room_that_status_needs(space):
    manifest = space.manifest(["true"], env=variables(1300))
    manifest["metadata"]["annotations"] = {"notes": "x" * 200_000}
    job = space.create(manifest)

    refusal = job.reaches("Refused")["refusal"]

    assert "past the limit of 1,400 KiB" in refusal["message"]
    assert planned(space, manifest) == {"refusal": refusal}
    job.kube.call("PATCH", job.path, {"metadata": {"annotations": None}})
    job.ends("none")
    job.delete()


def test_a_job_as_large_as_the_limit_allows_is_stored_and_runs(space):
    job = space.run(sh('[ "${#V12}" = 100000 ]'), env=variables(1400))

    job.ends("none")
    job.delete()


def test_a_limit_can_be_raised_and_lowering_it_again_spares_a_job_with_a_submission(own_space, operator):
    manifest = own_space.manifest(
        sh(f'{AWAIT_GO}; [ "$DISPATCH_EPOCH" = 2000000 ]'),
        env=variables(100),
        rules=[resubmit("non-zero-exit")],
    )
    low = "--limit", "totalPodSize=50Ki"
    operator.start(*low)
    job = own_space.create(manifest)
    assert planned(own_space, manifest, *low) == {"refusal": job.reaches("Refused")["refusal"]}

    operator.restart("--limit", "totalPodSize=1Mi")
    job.reaches("Running")
    operator.restart(*low)
    job.go()

    job.ends("none")
    assert job.runs() == [(1_000_000, 0), (2_000_000, 0)]
    assert "plan" in planned(own_space, manifest, *low)


def test_a_pod_that_etcd_will_not_store_is_tried_once(own_space, operator, proxy):
    operator.start("--limit", "objectSize=3Mi")

    status = own_space.run(["true"], env=variables(900, "$")).ends("launch-failed")

    assert "request is too large" in status["outcome"]["detail"]
    assert proxy.writes.count(("POST", f"{own_space.core}/pods")) == 1


@pytest.mark.timeout(600)
def test_a_restart_takes_less_memory_than_the_pods_that_it_lists(own_space, operator):
    def peak_megabytes():
        # It learns of this job's end from the watch of pods, which starts once they are all listed.
        own_space.run(["true"]).ends("none")
        return operator.peak_megabytes

    operator.start()
    idle = peak_megabytes()
    large = own_space.run(["true"], nodes=120, env=variables(500), pod_spec=UNSCHEDULED)
    large.until(lambda status: "openedAt" in status.get("executions", [{}])[0], "its opening", 300)

    operator.restart()

    assert peak_megabytes() - idle < 45, "the pods take 60 MB"


def nested(space, levels):
    """It is built as text, since Python's JSON does not reach that deep."""
    name, deep = unique("deep"), '{"a":' * levels + "1" + "}" * levels
    manifest = {"apiVersion": API_VERSION, "kind": "DispatchJob", "metadata": {"name": name}}
    text = json.dumps(manifest | {"spec": {"image": "busybox", "command": ["true"], "pod": "DEEP"}})
    space.kube.kubectl("create", "--raw", space.jobs, "-f", "-", stdin=text.replace('"DEEP"', deep))
    return name


def test_jobs_of_any_depth_are_refused_and_listed_and_stop_no_other(own_space, operator):
    names = [nested(own_space, levels) for levels in (450, 1000)]
    try:
        operator.start()
        names += [nested(own_space, levels) for levels in (70, 900, 960, 1000, 9000)]
        failed = own_space.run(["false"])
        failed.escalation("failed:non-zero-exit")

        def refused():
            lines = map(json.loads, dispatch(own_space, "status", "-A", "-o", "json").stdout.splitlines())
            messages = [line["message"] for line in lines if line["phase"] == "Refused" and line["name"] in names]
            return messages if len(messages) == len(names) else None

        assert all("spec.pod: is nested deeper than the limit of 64" in one for one in until(refused, "the refusals"))
        assert failed.name in dispatch(own_space, "escalations", "-A").stdout
        assert "Refused" in dispatch(own_space, "status", names[-1]).stdout
        assert dispatch(own_space, "cancel", names[-1]).returncode == 0
    finally:
        own_space.kube.kubectl("delete", "dj", "-n", own_space.name, *names)


def test_a_batch_of_many_inline_tasks_writes_its_status_about_once_for_each_job(own_space, operator, proxy):
    operator.start()
    tasks = [{"command": ["work", str(number)]} for number in range(10_000)]

    batch = Batch(own_space, {"pod_spec": UNSCHEDULED}, tasks=tasks, groupSize=1000)

    batch.until(lambda status: status["tasks"]["unsubmitted"] == 0 and status["phase"] == "Queued", "all its jobs")
    assert len(own_space.pods()) <= len(batch.jobs()) == 10
    assert Counter(proxy.writes)["PUT", f"{batch.path}/status"] <= 10 + 5
    batch.delete()


def test_a_started_batchs_tasks_stay_frozen_in_a_request_that_also_sets_its_status(space):
    batch = Batch(space, tasks=[{"command": ["true"]}])
    batch.ends("none")
    edit = {"spec": {"tasks": [{"command": ["false"]}]}, "status": {"message": "another"}}

    assert "spec.tasks cannot change" in space.kube.request("PATCH", batch.path, edit).text
    assert space.kube.call("PATCH", f"{batch.path}/status", edit)["spec"]["tasks"] == [{"command": ["true"]}]
