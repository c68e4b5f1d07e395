"""Jobs on real Slurm that are warned, requeue themselves or are suspended.

Slurm sends warnings only every 30 seconds, so each test starts all of its jobs before it looks at any.
"""

# ruff: noqa: F811

import signal
import time
from datetime import datetime

import pytest

from dispatch_operator.api.names import API_VERSION
from harness.jobs import causes, resubmit, unique
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401
from slurm.site import slurm_id

# With a limit of two minutes, this warning is due after five seconds.
SOON = 85
LOG = '"${DISPATCH_JOB:-$SLURM_JOB_NAME}.log"'
# Slurm signals a step's processes one by one, so the end of one sleep must not end the script.
WAIT = "while :; do sleep 600 & wait; done"
AWAIT_GO = 'until [ -e "$DISPATCH_JOB.go" ]; do sleep 0.2; done'
FIRST_RUN = '[ "$DISPATCH_EPOCH" = 1000000 ]'
REQUEUED = {"causes": ["requeued"], "action": "requeue", "budget": 1}


def log(space, name):
    path = space.shared / f"{name}.log"
    return path.read_text().split() if path.exists() else []


def saves_on(name, then="exit 0"):
    return f"trap 'echo saved >>{LOG}; {then}' {name}; {WAIT}"


def script(body, *options):
    return "\n".join(["#!/bin/bash", *(f"#SBATCH {option}" for option in options), body, ""])


def warned(hpc, option, body, launcher="none", **spec):
    slurm = {"launcher": launcher, "options": [f"--signal={option}@{SOON}"]}
    return hpc.run(body, timeLimit="2m", slurm=slurm, **spec)


class Twins:
    """One script, run both by plain sbatch and as a converted DispatchJob."""

    def __init__(self, hpc, site, text, **spec):
        self.site, self.name = site, unique("plain")
        (hpc.space.shared / self.name).write_text(text)
        options = ("--parsable", "--uid=dispatch", f"--chdir={hpc.folder}", "--output=/dev/null")
        self.plain = site.run("sbatch", *options, f"{hpc.folder}/{self.name}")
        self.job = hpc.convert(text, **spec)

    def both_log(self, *words):
        until(lambda: self.site.column(self.plain, "State") in ("COMPLETED", "FAILED", None), "the plain job to end")
        assert log(self.job.space, self.job.name) == log(self.job.space, self.name) == list(words)


def test_a_converted_script_gets_its_warning_as_under_sbatch_and_ends_with_time_limit(hpc, site):
    step = f"cat >step.$$ <<'END'\n{saves_on('USR1')}\nEND\nsrun bash step.$$"
    cases = [
        ("B:INT", saves_on("INT")),
        ("B:TERM", saves_on("TERM")),
        ("B:3", saves_on("QUIT")),
        ("b:sigxcpu", saves_on("XCPU")),
        ("USR1", f"trap 'echo wrongly >>{LOG}' USR1\n{step}"),
    ]
    twins = [Twins(hpc, site, script(body, "--time=2", f"--signal={name}@{SOON}")) for name, body in cases]
    resuming = f"[ ! -e {LOG} ] || exit 0\n{saves_on('TERM')}"
    resumed = hpc.convert(script(resuming, "--time=2", f"--signal=B:TERM@{SOON}"), rules=[resubmit("time-limit")])

    for pair in twins:
        (execution,) = pair.job.ends("time-limit")["executions"]
        assert execution["exitCode"] == 0
        pair.both_log("saved")
    assert causes(resumed.ends("none")) == ["time-limit", "none"]


def test_every_rank_gets_the_warning_and_the_exit_code_tells_a_stop_from_a_failure(hpc):
    ranks = [warned(hpc, name, saves_on(trap), "srun", nodes=2) for name, trap in [("B:INT", 2), ("TERM", 15)]]
    stopped = [
        warned(hpc, "B:ALRM", saves_on("ALRM")),
        warned(hpc, "B:40", saves_on(40)),
        warned(hpc, "URG", saves_on("URG"), "srun"),
        warned(hpc, "TERM", saves_on("TERM", "exit 1"), "srun"),
    ]
    killed = [warned(hpc, "B:KILL", WAIT), warned(hpc, "USR2", WAIT, "srun")]
    failed = warned(hpc, "B:USR1", saves_on("USR1", "exit 3"))

    for job in *ranks, *stopped, *killed:
        job.ends("time-limit")
        assert log(hpc.space, job.name) == ["saved"] * (2 if job in ranks else job in stopped)
    assert failed.ends("non-zero-exit")["executions"][0]["exitCode"] == 3


def test_a_warned_job_succeeds_if_it_is_known_to_have_finished_and_is_not_resumed_if_cancelled(hpc, site):
    declares = 'rm "$DISPATCH_UNFINISHED"; exit 0'
    finishing = [
        warned(hpc, "B:USR1", f"trap '' USR1; {AWAIT_GO}"),
        warned(hpc, "TERM", f"trap '' TERM; {AWAIT_GO}", "srun"),
        warned(hpc, "B:URG", AWAIT_GO),
        # As under sbatch, a warning without B: is for the steps, and this script has none.
        warned(hpc, "USR1", f"trap 'exit 9' USR1; {AWAIT_GO}"),
    ]
    cancelled = warned(hpc, "B:TERM", saves_on("TERM", 'trap "exit 0" TERM'))
    for job in *finishing, cancelled:
        job.has_run(1)
    # These start later, so Slurm has warned the others by the time that they have ended.
    declaring = [
        warned(hpc, "B:USR1", saves_on("USR1", declares)),
        warned(hpc, "TERM", saves_on("TERM", declares), "srun"),
    ]

    for job in declaring:
        job.ends("none")
        assert log(hpc.space, job.name) == ["saved"]
    for job in finishing:
        job.go()
    until(lambda: log(hpc.space, cancelled.name), "the warning")
    site.run("scancel", slurm_id(cancelled))

    for job in finishing:
        job.ends("none")
    cancelled.ends("unknown")


def test_a_task_that_saves_on_the_warning_runs_again(hpc):
    name, path = unique("batch"), f"/apis/{API_VERSION}/namespaces/{hpc.space.name}/dispatchbatches"
    task = f"! {FIRST_RUN} || {{ trap 'echo saved >>{name}.log; exit 0' INT; {WAIT}; }}; echo finished >>{name}.log"
    template = {"backend": hpc.name, "workingDir": hpc.folder, "timeLimit": "2m"}
    template["slurm"] = {"launcher": "none", "options": [f"--signal=B:INT@{SOON}"]}
    template["policy"] = {"rules": [resubmit("time-limit")]}
    spec = {"template": template, "sweep": {"command": ["bash", "-c", task], "count": 2}, "groupSize": 0}
    body = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": name}, "spec": spec}
    hpc.space.kube.call("POST", path, body)

    def status():
        return hpc.space.kube.get(f"{path}/{name}").get("status", {})

    until(lambda: status().get("phase") == "Succeeded", "the batch", 150, status)
    assert log(hpc.space, name) == ["saved", "finished", "finished"]


def test_a_script_that_requeues_itself_runs_again_as_under_sbatch(hpc, site):
    def requeues(command):
        return f"[ ! -e {LOG} ] || {{ echo finished >>{LOG}; exit 0; }}\n{command}"

    at_once = f"echo saved >>{LOG}; scontrol %s $SLURM_JOB_ID; exit 0"
    on_warning = saves_on("USR1", "scontrol requeue $SLURM_JOB_ID; exit 0")
    twins = [
        Twins(hpc, site, script(requeues(on_warning), "--time=2", "--requeue", f"--signal=B:USR1@{SOON}")),
        Twins(hpc, site, script(requeues(at_once % "requeue"))),
        held := Twins(hpc, site, script(requeues(at_once % "requeuehold"))),
    ]
    from_rank_1 = f'! {FIRST_RUN} || [ "$DISPATCH_RANK" = 0 ] || scontrol requeue $SLURM_JOB_ID'
    pair = hpc.run(from_rank_1, nodes=2, rules=[REQUEUED])
    endless = hpc.run("scontrol requeue $SLURM_JOB_ID", rules=[REQUEUED])

    held.job.escalation(f"admin-held:{slurm_id(held.job)}")
    until(lambda: site.column(held.plain, "State") == "PENDING", "the plain job's hold")
    site.run("scontrol", "release", f"{held.plain},{slurm_id(held.job)}")

    for job in pair, *(one.job for one in twins):
        assert causes(job.ends("none")) == ["requeued", "none"]
    for one in twins:
        one.both_log("saved", "finished")
    assert causes(endless.ends("requeued")) == ["requeued", "requeued"]


def test_a_requeue_that_slurm_refuses_is_no_success(hpc):
    refused = [
        hpc.run("scontrol -Q requeuehold $SLURM_JOB_ID >/dev/null 2>&1; exit 0"),
        hpc.run("/usr/bin/scontrol requeue $SLURM_JOB_ID; exit 0", slurm={"launcher": "none"}),
        hpc.run('[ "$DISPATCH_RANK" = 0 ] || scontrol requeue $SLURM_JOB_ID 2>/dev/null; exit 0', nodes=2),
        hpc.run("scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID 2>&-; exit 0", nodes=2, array=True),
    ]
    again = hpc.run(f"! {FIRST_RUN} || scontrol requeue $SLURM_JOB_ID; exit 0", rules=[resubmit("requeued")])
    harmless = hpc.run("scontrol requeue 1$SLURM_JOB_ID; scontrol show job $SLURM_JOB_ID | grep JobState=RUNNING")

    for job in refused:
        assert "asked to be requeued" in job.ends("requeued")["executions"][0]["detail"]
    assert causes(again.ends("none")) == ["requeued", "none"]
    harmless.ends("none")


def test_suspended_time_counts_towards_no_limit_even_if_the_operator_was_down(site, own_space, operator):
    hpc, limit = site.backend(own_space), 25
    operator.start()
    watched, stopped, unwatched = (hpc.run(AWAIT_GO, timeLimit=f"{limit}s") for _ in range(3))
    silent, endless = hpc.run(AWAIT_GO, hangTimeout=f"{limit}s"), hpc.run(WAIT, timeLimit=f"{limit}s")
    finishing = watched, stopped, unwatched, silent
    for job in *finishing, endless:
        job.has_run(1)
        job.reaches("Running")
    ids = {job: slurm_id(job) for job in (*finishing, endless)}
    site.run("scontrol", "suspend", f"{ids[watched]},{ids[endless]}")
    site.run("scancel", "--signal=STOP", ids[stopped])
    for job in watched, stopped:
        job.says("the scheduler has suspended")
    # Frozen rather than killed, because the jobs' time would run while another operator starts.
    operator.process.send_signal(signal.SIGSTOP)
    site.run("scontrol", "suspend", f"{ids[unwatched]},{ids[silent]}")
    past = time.monotonic() + limit
    until(lambda: time.monotonic() > past, "the limits to pass")

    site.run("scontrol", "resume", ",".join(ids[job] for job in (watched, unwatched, silent, endless)))
    site.run("scancel", "--signal=CONT", ids[stopped])
    operator.process.send_signal(signal.SIGCONT)

    for job in finishing:
        # An answer is recorded only once the operator has looked at the job again.
        job.answer("ack", "no-such-escalation")
        job.go()
    for job in finishing:
        job.ends("none")
    (execution,) = endless.ends("time-limit")["executions"]
    began, ended = (datetime.fromisoformat(execution[name]) for name in ("startedAt", "endedAt"))
    assert (ended - began).total_seconds() >= 2 * limit


@pytest.mark.disruptive
def test_a_job_that_is_preempted_by_suspending_or_shares_time_slices_succeeds(site, space):
    # The sandbox's select/cons_tres suspends without setting PreemptTime, so this squeue fills that column in.
    squeue = 'for word; do shift; set -- "$@" "$(echo "$word" | sed s/PreemptTime/StartTime/)"; done'
    _, programs = site.stand_ins(space, squeue=f'{squeue}; exec /usr/bin/squeue "$@"')
    hpc = site.backend(space, programs=programs)

    def whole(node, launcher):
        slurm = {"launcher": launcher, "options": [f"--nodelist={node}"]}
        return hpc.run(AWAIT_GO, queue="gang", resources={"cpu": 64, "memory": "1Gi"}, slurm=slurm)

    jobs = whole("slurm-1", "srun"), whole("slurm-2", "none")
    options = ("--parsable", "-pgang-urgent", "-N2", "-c64", "--mem=1G", "--chdir=/", "--output=/dev/null")
    try:
        for job in jobs:
            job.has_run(1)
        urgent = site.run("sbatch", *options, "--wrap=sleep 600")
        for job in jobs:
            job.says("the scheduler has suspended")
        site.run("scancel", urgent)
        # The rival starts suspended. An srun that asks for its step then waits two minutes before it asks again.
        rival = whole("slurm-1", "none")
        rival.has_run(1)
        rival.says("the scheduler has suspended")

        for job in *jobs, rival:
            job.go()

        for job in *jobs, rival:
            assert causes(job.ends("none")) == ["none"]
    finally:
        # No job of another partition can use a node while these are on it.
        for partition in "gang", "gang-urgent":
            site.run("scancel", f"--partition={partition}")


@pytest.mark.disruptive
def test_a_script_whose_own_step_exits_0_in_its_grace_time_was_preempted(hpc, site):
    body = f"! {FIRST_RUN} || srun sh -c \"trap 'exit 0' TERM; echo ready >$DISPATCH_JOB.log; {WAIT}\"; exit 0"
    slurm = {"launcher": "none", "options": ["--nodelist=slurm-1"]}
    rule = REQUEUED | {"causes": ["preempted"]}
    job = hpc.run(body, queue="grace", resources={"memory": "40Gi"}, slurm=slurm, rules=[rule])
    until(lambda: log(hpc.space, job.name), "its step")

    site.run("sbatch", "-purgent", "-wslurm-1", "--mem=40G", "--chdir=/", "--output=/dev/null", "--wrap=true")

    assert causes(job.ends("none")) == ["preempted", "none"]
