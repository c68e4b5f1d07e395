"""What `kubectl delete --cascade=orphan` leaves of a job."""

from dispatch_operator.api.names import JOB_LABEL, UID_LABEL
from harness.batches import Batch, sweep
from harness.jobs import sh, unique
from harness.upstream import PARENTS, log_of, on, parents
from harness.waiting import until

pytest_plugins = ["harness.upstream"]

KINDS = ("pods", *PARENTS)


def orphan(*jobs):
    jobs[0].kube.kubectl("delete", "dj", "-n", jobs[0].space.name, "--cascade=orphan", *(job.name for job in jobs))


def left_of(job):
    services = job.kube.items(f"{job.space.core}/services", labelSelector=f"{UID_LABEL}={job.uid}")
    objects = [*job.pods(), *services, *(parent for kind in PARENTS for parent in parents(job, kind))]
    return sorted(one["metadata"]["name"] for one in objects)


def test_a_running_job_is_stopped_and_a_finished_one_keeps_only_its_ended_objects(served):
    running = [served.run(sh("sleep 1000"), nodes=2, **on(kind)) for kind in KINDS]
    finished = [served.run(sh("echo done"), nodes=2, **on(kind)) for kind in KINDS]
    for job in running:
        job.has_run(2)
    for job in finished:
        job.ends("none")

    orphan(*finished, *running)

    until(lambda: not any(map(left_of, running)), "the running jobs' objects to go")
    until(lambda: len(left_of(finished[0])) == 2, "the Service to go")
    assert [log_of(job, 1) for job in finished] == ["done\n"] * 3


def test_an_operator_that_was_down_deletes_the_orphans_and_nothing_that_only_has_their_labels(
    upstream, own_space, operator
):
    upstream.serve(own_space)
    operator.start()
    jobs = [own_space.run(sh("sleep 1000"), f"{unique('job')}.{'x' * 100}", nodes=2, **on(kind)) for kind in KINDS]
    for job in jobs:
        job.has_run(2)
    operator.kill()
    labels = {key: jobs[0].pods()[0]["metadata"]["labels"][key] for key in (JOB_LABEL, UID_LABEL)}
    pod = {"containers": [{"name": "c", "image": "busybox"}], "schedulerName": "nobody"}
    for plural, spec in (("pods", pod), ("services", {"clusterIP": "None"})):
        stranger = {"metadata": {"name": "stranger", "labels": labels}, "spec": spec}
        own_space.kube.call("POST", f"{own_space.core}/{plural}", stranger)
    orphan(*jobs)

    operator.start()

    until(lambda: [left_of(job) for job in jobs] == [["stranger"] * 2, [], []], "only the strangers to be left")


def test_the_jobs_that_a_batch_leaves_can_be_deleted(space):
    batch = Batch(space, sweep=sweep(2, "sleep 1000"))
    until(lambda: len(batch.runs()) == 2, "both tasks")

    space.kube.kubectl("delete", "dbatch", "-n", space.name, "--cascade=orphan", batch.name)

    assert len(batch.jobs()) == 2
    for job in batch.jobs().values():
        job.delete()
    until(lambda: not batch.jobs(), "the jobs to go")
