"""The end of each rank's output outlasts its pod."""

from dispatch_operator.api.names import UID_LABEL
from dispatch_operator.core.hangs import LINE_BREAK
from harness.batches import Batch, sweep
from harness.jobs import AWAIT_GO, sh
from harness.waiting import until


def logs(job, *flags):
    return job.kube.kubectl("dispatch", "logs", job.name, "-n", job.space.name, *flags)


def kept(job):
    return job.kube.items(f"{job.space.core}/configmaps", labelSelector=f"{UID_LABEL}={job.uid}")


def remove_pods(job):
    job.kube.kubectl("delete", "pods", "-n", job.space.name, "-l", f"{UID_LABEL}={job.uid}")


def test_logs_gives_the_culprit_and_what_a_stopped_rank_wrote_as_it_stopped(space):
    script = f"""if [ $DISPATCH_RANK = 0 ]; then
        trap 'echo stopping; exit 143' TERM; seq 30000; printf %s '{LINE_BREAK}'
        touch /mnt/shared/$DISPATCH_JOB.printed; sleep 1000 & wait
    fi
    {AWAIT_GO}; head -c 3000000 /dev/zero | tr '\\0' x; echo ' broke'; exit 3"""
    job = space.run(sh(script), nodes=2, pod_spec={"terminationGracePeriodSeconds": 10})
    # The kubelet serves a log only once it has reported the container as running.
    job.reaches("Running")
    until((space.shared / f"{job.name}.printed").exists, "rank 0 to print")
    job.go()
    job.ends("non-zero-exit")
    until(lambda: kept(job), "the kept output")
    remove_pods(job)

    culprit, stopped = logs(job), logs(job, "--rank=0")

    assert culprit.stdout == ("x" * 65536 + " broke\n")[-65536:]
    assert stopped.stdout == ("".join(f"{n}\n" for n in range(1, 30001)) + "stopping\n")[-65536:]
    assert "its kept end" in stopped.stderr
    job.delete()
    until(lambda: not kept(job), "the kept output to go with its job")


def test_of_a_batch_only_the_jobs_with_a_failed_task_keep_their_output(space):
    batch = Batch(space, sweep=sweep(2, "echo out $DISPATCH_TASK_INDEX; exit $DISPATCH_TASK_INDEX"), shuffle=False)
    batch.settles()
    until(lambda: kept(batch.job(1)), "the kept output")
    remove_pods(batch.job(1))

    assert logs(batch, "--task=1").stdout == "out 1\n"
    assert kept(batch.job(0)) == []


def test_a_quota_that_refuses_the_output_is_reported_and_the_job_goes_on(own_space, operator):
    quota = {"metadata": {"name": "quota"}, "spec": {"hard": {"count/configmaps": "0"}}}
    own_space.kube.call("POST", f"{own_space.core}/resourcequotas", quota)
    operator.start()
    job = own_space.run(sh("echo result"))

    job.ends("none")

    (event,) = until(lambda: job.events(reason="OutputNotKept"), "the Event")
    assert (event["type"], "quota" in event["message"]) == ("Warning", True)
