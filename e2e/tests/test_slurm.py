"""Jobs on real Slurm, through a real operator."""

# ruff: noqa: F811

import socket

import pytest

from dispatch_operator.api.names import API_VERSION
from harness.jobs import causes, holds, resubmit, unique
from harness.waiting import until
from slurm.fixtures import hpc, site  # noqa: F401
from slurm.site import BACKENDS, slurm_id

AWAIT_GO = 'until [ -e "$DISPATCH_JOB.go" ]; do sleep 0.2; done'
FIRST_RUN = '[ "$DISPATCH_EPOCH" = 1000000 ]'
ODD = "a 'b' \"c\"\n#SBATCH --nodes=9\r\n$(HOME) $$ `id` \\ é %j "


def requeue(*causes, budget=1, **more):
    return {"causes": list(causes), "action": "requeue", "budget": budget, **more}


def written(job, suffix):
    return (job.space.shared / f"{job.name}.{suffix}").read_bytes().decode()


@pytest.mark.parametrize("setup", [[], ["shift_all() { :; }", "export EXTRA=set"]])
def test_text_arrives_byte_for_byte_and_ranks_get_the_same_variables_as_on_pods(hpc, setup):
    script = (
        'printf "%s|" "$@" "$ODD" "${EXTRA-}" $DISPATCH_NODES $DISPATCH_LEADER $PET_NODE_RANK'
        ' >"$DISPATCH_JOB.$DISPATCH_RANK"'
    )
    job = hpc.run("", command=["sh", "-c", script, "sh", ODD, ""], env={"ODD": ODD}, nodes=2, setup=setup)

    job.ends("none")

    for rank in (0, 1):
        assert written(job, rank) == f"{ODD}||{ODD}|{'set' if setup else ''}|2|slurm-1|{rank}|"


def test_the_first_rank_to_fail_gives_the_exit_code_the_node_and_the_output(hpc):
    job = hpc.run('[ "$DISPATCH_RANK" = 0 ] && exec sleep 600; echo DUE TO PREEMPTION; exit 3', nodes=2)

    (execution,) = job.ends("non-zero-exit")["executions"]

    assert (execution["exitCode"], execution["rank"], execution["node"]) == (3, 1, "slurm-2")
    assert "DUE TO PREEMPTION" in execution["detail"]


@pytest.mark.parametrize("stop", [0, 1], ids=["lost", "delivered"])
def test_a_failed_ranks_peer_gets_one_term_and_is_killed_even_if_sruns_stop_is_lost(site, space, stop):
    # A node drops the stop if it has not started its rank yet. That race cannot be forced, so this srun sends none.
    srun = f'for word; do shift; set -- "$@" "$(echo "$word" | sed /kill-on-bad-exit/s/1/{stop}/)"; done'
    folder, programs = site.stand_ins(space, srun=f'touch $HERE/called; {srun}; exec /usr/bin/srun "$@"')
    job = site.backend(space, programs=programs).run(
        f'[ "$DISPATCH_RANK" = 0 ] || {{ {AWAIT_GO}; exit 3; }}\n'
        'trap \'echo TERM >>"$DISPATCH_JOB.got"\' TERM; touch "$DISPATCH_JOB.go"; while :; do sleep 0.2; done',
        nodes=2,
    )

    (execution,) = job.ends("non-zero-exit")["executions"]

    assert (folder / "called").exists()
    assert (execution["exitCode"], execution["rank"], written(job, "got")) == (3, 1, "TERM\n")


def test_the_plugin_reads_each_ranks_whole_output(hpc):
    job = hpc.run('echo "rank $DISPATCH_RANK é"; seq 2000', nodes=2)
    job.ends("none")

    printed = job.kube.kubectl("dispatch", "logs", job.name, "-n", job.space.name, "--rank", "1", "-f").stdout

    assert printed.splitlines() == ["rank 1 é", *map(str, range(1, 2001))]


def test_with_no_launcher_the_command_runs_once_and_starts_its_own_tasks(hpc):
    slurm = {"launcher": "none", "options": ["--ntasks-per-node=2"]}
    job = hpc.run('srun hostname | sort >"$DISPATCH_JOB.hosts"; exit 4', nodes=2, slurm=slurm)

    assert job.ends("non-zero-exit")["executions"][0]["exitCode"] == 4
    assert job.runs() == [(1000000, 0)]
    assert written(job, "hosts").split() == ["slurm-1", "slurm-1", "slurm-2", "slurm-2"]


def test_what_cannot_start_fails_in_slurms_own_words(hpc):
    missing, refused = hpc.run("", command=["no-such-program"]), hpc.run("", queue="nowhere")
    unplaced = hpc.run("", nodes=3, queueLimit="5s")

    assert "Invalid partition name" in refused.escalation("refused:1")["detail"]
    assert "no-such-program" in missing.ends("launch-failed")["executions"][0]["detail"]
    assert "Partition" in unplaced.ends("no-capacity")["executions"][0]["detail"]


def test_a_time_limit_ends_the_job_whether_the_operator_or_slurm_sees_it_first(hpc, site):
    saving = "trap 'sleep 0.5; echo saved >\"$DISPATCH_JOB.saved\"; exit 0' TERM; while :; do sleep 600 & wait; done"
    ours, slurms = hpc.run(saving, timeLimit="10s"), hpc.run(saving, timeLimit="1h")
    slurms.has_run(1)

    site.run("scontrol", "update", f"JobId={slurm_id(slurms)}", "EndTime=now+1")

    assert "in Slurm" in slurms.ends("time-limit")["executions"][0]["detail"]
    ours.ends("time-limit")
    assert written(ours, "saved") == written(slurms, "saved") == "saved\n"


def test_slurm_requeues_within_the_budget_and_each_run_is_an_execution(hpc):
    script = 'echo "$DISPATCH_CHECKPOINT_DIR" >>"$DISPATCH_JOB.dirs"; "$DISPATCH_HELPERS/dispatch-checkpoint" resume'
    rules = [requeue("non-zero-exit", exitCodes=[75])]
    job = hpc.run(f"{script} && exit 75", rules=rules, checkpoint={"path": hpc.folder})

    status = job.ends("non-zero-exit")

    assert status["plan"]["rules"][0]["enforcer"] == "backend"
    assert job.runs() == [(1000000, 0), (1000001, 0)]
    ids = [execution["id"] for execution in status["executions"]]
    assert written(job, "dirs").split() == [f"{hpc.folder}/{job.uid}/exec/{one}" for one in ids]
    assert len({execution["object"] for execution in status["executions"]}) == 1


def test_a_requeue_that_no_rule_allows_runs_nothing(hpc, site):
    plain, ruled = hpc.run("sleep 600"), hpc.run("sleep 600", rules=[requeue("preempted")])
    plain.has_run(1)
    ruled.has_run(1)

    assert site.column(slurm_id(plain), "Requeue") == "0"
    site.run("scontrol", "requeue", slurm_id(ruled))
    plain.patch(cancel=True)

    ruled.ends("requeued")
    plain.ends("cancelled")
    assert ruled.runs() == [(1000000, 0)]


@pytest.mark.parametrize(("node", "queue"), [("slurm-1", "spot"), ("slurm-2", "grace")])
def test_a_preempted_job_that_exits_0_is_recovered(hpc, site, node, queue):
    script = f"if {FIRST_RUN}; then trap 'exit 0' TERM; sleep 600 & wait; fi"
    # Only these jobs are short of memory, so no other test's is disturbed.
    place = {"queue": queue, "resources": {"memory": "40Gi"}, "slurm": {"options": [f"--nodelist={node}"]}}
    for rule in (requeue("preempted"), resubmit("preempted")):
        job = hpc.run(script, rules=[rule], **place)
        job.has_run(1)

        site.run("sbatch", "-purgent", f"-w{node}", "--mem=40G", "--chdir=/", "--output=/dev/null", "--wrap=true")

        assert causes(job.ends("none")) == ["preempted", "none"]
        assert job.runs() == [(1000000, 0), (1000001 if rule["action"] == "requeue" else 2000000, 0)]


@pytest.mark.disruptive
def test_a_lost_node_is_the_cause_even_if_a_peer_exits_first(hpc, site):
    there = {"options": ["--nodelist=slurm-2"]}
    single = hpc.run(f"! {FIRST_RUN} || sleep 600", rules=[requeue("node-lost")], slurm=there)
    pair = hpc.run("sleep 600", nodes=2)
    hasty = hpc.run(f'[ "$DISPATCH_RANK" = 1 ] && exec sleep 600; {AWAIT_GO}; exit 1', nodes=2)
    for job, ranks in ((single, 1), (pair, 2), (hasty, 2)):
        job.has_run(ranks)

    site.sandbox.partition("slurm-2")
    try:
        hasty.go()
        for job in (single, pair, hasty):
            assert causes(job.until(lambda status: any(causes(status)), "a loss"))[0] == "node-lost"
    finally:
        site.sandbox.heal("slurm-2")

    assert causes(single.ends("none")) == ["node-lost", "none"]
    assert single.runs() == [(1000000, 0), (1000001, 0)]


def test_an_administrators_hold_escalates_and_the_job_goes_on_once_it_is_lifted(site, space):
    folder, programs = site.stand_ins(
        space, sbatch='/usr/bin/sbatch "$@" | tee $HERE/id; until [ -e $HERE/held ]; do sleep 0.1; done'
    )
    job = site.backend(space, programs=programs).run("true")
    held = until(lambda: (folder / "id").exists() and (folder / "id").read_text().strip(), "sbatch")
    site.run("scontrol", "hold", held)
    (folder / "held").touch()

    job.escalation(f"admin-held:{held}")
    assert (site.column(held, "Reason"), job.runs()) == ("JobHeldAdmin", [])
    site.run("scontrol", "release", held)

    job.ends("none")
    assert job.runs() == [(1000000, 0)]


def test_a_foreign_job_with_our_name_escalates_and_is_left_alone(hpc, site):
    name = unique("job")
    options = ("--parsable", "--hold", "--uid=dispatch", "--chdir=/", f"--job-name={hpc.space.name}.{name}")
    stranger = site.run("sbatch", *options, "--wrap=true")

    job = hpc.run("true", name=name)

    job.escalation(f"foreign:{stranger}")
    assert not holds(job.reaches("Succeeded"), "Settled")
    assert site.column(stranger, "Reason") == "JobHeldUser"
    site.run("scancel", stranger)
    job.settles()


def test_an_sbatch_that_times_out_after_it_was_accepted_runs_once(site, space):
    _, programs = site.stand_ins(space, sbatch='/usr/bin/sbatch "$@" >/dev/null; exec sleep 600')

    job = site.backend(space, programs=programs, timeout="5s").run("true")

    job.ends("none")
    assert job.runs() == [(1000000, 0)]


def test_nothing_is_concluded_from_a_query_that_fails_or_is_empty(site, space):
    squeue = 'echo >>$HERE/calls; [ ! -e $HERE/fault ] || . $HERE/fault; exec /usr/bin/squeue "$@"'
    folder, programs = site.stand_ins(space, squeue=squeue)
    job = site.backend(space, programs=programs).run(AWAIT_GO)
    job.reaches("Running")

    (folder / "fault").write_text("exit 0")
    enough = (folder / "calls").stat().st_size + 3
    until(lambda: (folder / "calls").stat().st_size >= enough, "three empty listings")
    (folder / "fault").write_text("echo Socket timed out >&2; exit 1")
    assert causes(job.says("Socket timed out")) == [None]
    (folder / "fault").write_text("")
    job.go()

    assert causes(job.ends("none")) == ["none"]


def test_an_unreachable_login_node_shows_in_the_backend_and_in_the_job(site, space):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = site.backend(space, ssh=site.settings["ssh"] | {"host": "127.0.0.1", "port": closed.getsockname()[1]})
        job = target.run("true")

        assert "outcome" not in job.says("cannot log in")
        until(lambda: "cannot log in" in str(site.kube.get(f"{BACKENDS}/{target.name}").get("status")), "its status")


def test_a_backend_is_closed_to_other_namespaces(hpc):
    assert "not open to the namespace" in hpc.run("true", backend="slurm").reaches("Refused")["message"]


def test_a_killed_operator_runs_nothing_twice_and_learns_what_slurm_has_forgotten(site, own_space, operator):
    # The first sbatch lands, and never returns.
    sbatch = '/usr/bin/sbatch "$@"; if mkdir $HERE/first 2>/dev/null; then exec sleep 20; fi'
    folder, programs = site.stand_ins(own_space, sbatch=sbatch)
    job = site.backend(own_space, programs=programs).run(f"{AWAIT_GO}; exit 7")
    operator.start()
    until((folder / "first").exists, "sbatch")
    operator.restart()
    job.has_run(1)
    operator.kill()

    job.go()
    site.forgets(slurm_id(job))
    operator.start()

    assert [execution["exitCode"] for execution in job.ends("non-zero-exit")["executions"]] == [7]
    assert job.runs() == [(1000000, 0)]


@pytest.mark.parametrize("as_array", [False, True])
def test_a_batch_runs_each_task_once_and_counts_the_one_that_fails(hpc, as_array):
    name, path = unique("batch"), f"/apis/{API_VERSION}/namespaces/{hpc.space.name}/dispatchbatches"
    script = f'echo "$DISPATCH_TASK_INDEX ${{SLURM_ARRAY_JOB_ID:+array}}" >>{name}; [ "$DISPATCH_TASK_INDEX" != 4 ]'
    template = {"backend": hpc.name, "workingDir": hpc.folder}
    sweep = {"command": ["sh", "-c", script], "count": 10}
    spec = {"template": template, "sweep": sweep, "groupSize": 0, "asArray": as_array, "tolerate": 1}
    body = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": name}, "spec": spec}
    hpc.space.kube.call("POST", path, body)

    def status():
        return hpc.space.kube.get(f"{path}/{name}").get("status", {})

    until(lambda: status().get("phase") == "Succeeded", "the batch", show=status)

    assert (status()["tasks"]["succeeded"], status()["failedIndexes"]) == (9, "4")
    lines = sorted((hpc.space.shared / name).read_text().splitlines())
    assert lines == [f"{index} {'array' * as_array}" for index in range(10)]


def test_a_hung_job_restarts_on_its_node_and_a_failed_one_moves_off_it(hpc):
    script = f'hostname >>"$DISPATCH_JOB.hosts"; if {FIRST_RUN}; then sleep 600; fi; [ "$DISPATCH_EPOCH" = 2000000 ]'
    rules = [{"causes": ["hung"], "action": "restart", "budget": 1}, resubmit("non-zero-exit", avoidNodes=True)]
    job = hpc.run(script, rules=rules, hangTimeout="6s")

    assert causes(job.ends("none")) == ["hung", "non-zero-exit", "none"]
    first, second, third = written(job, "hosts").split()
    assert first == second != third


def test_deleting_a_waiting_array_cancels_all_of_it(hpc, site):
    job = hpc.run("true", nodes=9, array=True, queue="closed")
    job.says("PartitionDown")

    job.delete()

    until(lambda: site.kube.get(job.path) is None, "the job to go", show=lambda: job.status)
    assert site.run("squeue", "--noheader", f"--name={hpc.space.name}.{job.name}") == ""
