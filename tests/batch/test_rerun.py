"""`rerun` on batches that the real reconciler ran, and what the printed batch then does."""

import uuid
from collections import Counter

import pytest
import yaml

from batch.server import BATCHES, JOBS
from batch.test_retry_checkpoints import ISOLATED, earlier, uid
from batch.world import NAME, World, sweep
from cli.plugin import run
from dispatch_operator.api.ranges import Ranges
from dispatch_operator.client import connection
from dispatch_operator.core.batch import grouping, planner, script
from dispatch_operator.core.plan.limits import size_in_pod

A_UID = str(uuid.UUID(int=1))


class Cluster(World):
    """Its objects have real UIDs, since a spec accepts no others. It is also the plugin's API server."""

    def __init__(self, spec):
        super().__init__()
        store = self.server._store

        def with_uid(kind, old, new):
            return store(kind, old, new if old else new | {"metadata": new["metadata"] | {"uid": str(uuid.uuid4())}})

        self.server._store = with_uid
        self.apply(spec)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def get(self, path):
        return self.server.handle("GET", path)

    async def call(self, method, _path):
        assert method == "GET", "rerun only reads"

    async def list(self, *_):
        for job in self.jobs.values():
            yield job

    def add(self, kind, name, result):
        status = {"outcome": {"result": result}}
        self.server.objects[kind][name] = {
            "metadata": {"name": name, "namespace": "team", "uid": A_UID},
            "spec": {},
            "status": status,
        }

    def rerun(self, *flags, name=NAME, code=0):
        """The printed spec. What went to standard error is in `said`."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECONFIG", "/nonexistent")
            patch.setattr(connection, "Api", lambda *_: self)
            result = run("rerun", name, "-n", "team", *flags)
        assert result.exit_code == code, result.output
        self.said, self.printed = result.stderr, yaml.safe_load(result.stdout)
        return self.printed and self.printed["spec"]

    def sources(self):
        """For each task, the jobs in which its first job looks for a checkpoint."""
        return {task: earlier(self, job) for job, tasks in reversed(self.created) for task in tasks}


def cluster(count, size=1, **fields):
    return Cluster(sweep(count, size, **{"template": ISOLATED} | fields))


def test_just_the_failed_tasks_run_with_their_own_values_and_the_batch_counts_only_them():
    matrix = {"command": ["work"], "matrix": {"LR": ["a", "b", "c", "d"], "N": [1, 2]}, "workingDir": "run-{index}"}
    old = Cluster(sweep(0, 2, template=ISOLATED) | {"sweep": matrix}).finish(failing=[0, 4, 5])

    new = Cluster(old.rerun("--failed")).finish()

    assert (old.printed["kind"], old.printed["metadata"]["name"], old.said) == ("DispatchBatch", "b-rerun-1", "")
    assert new.created == [("b-0", [0]), ("b-1", [4, 5])]
    assert "t 5 - run-5 LR=c N=2 --\n" in new.jobs["b-1"]["spec"]["command"][-1]
    assert new.sources() == {0: [uid(old, "b-0")], 4: [uid(old, "b-2")], 5: [uid(old, "b-2")]}
    assert (new.record.phase, new.record.message) == ("Succeeded", "3 of 3 tasks succeeded.")
    assert new.record.plan.summary[1] == "spec.indexes keeps 3 of the 8 tasks."
    assert "resumes from its own checkpoint in the 2 jobs" in new.record.plan.summary[2]


@pytest.mark.parametrize("edit", [{"groupSize": 1}, {"groupSize": 0}, {"seed": 7}, {"groupSize": 4, "asArray": True}])
def test_each_task_finds_its_old_job_however_the_new_batch_is_grouped(edit):
    old = cluster(12, 3, shuffle=True).finish(failing=[1, 2, 7, 11])
    ran_in = {task: uid(old, job) for job, tasks in old.created for task in tasks}

    new = Cluster(old.rerun("--failed") | edit).finish()

    assert new.scheduler.runs == Counter([1, 2, 7, 11])
    assert all(ran_in[task] in uids for task, uids in new.sources().items())


def test_tasks_that_are_listed_and_grouped_by_hand_keep_their_places():
    tasks = [{"command": [f"t{index}"], "group": group} for index, group in enumerate("abab")]
    old = Cluster({"template": sweep(1, template=ISOLATED)["template"], "tasks": tasks}).finish(failing=[1, 3])

    assert Cluster(old.rerun("--failed")).created == [("b-0", [1, 3])]


def test_a_plain_rerun_has_every_task_and_from_scratch_names_no_job():
    old = cluster(4, 2, tolerate=1, maxActiveJobs=7, ttlAfterFinished="100h").finish(failing=[3])
    written = sweep(4, 2, template=ISOLATED, tolerate=1, maxActiveJobs=7, ttlAfterFinished="100h")

    jobs = [{"uid": uid(old, "b-0"), "tasks": "0-1"}, {"uid": uid(old, "b-1"), "tasks": "2-3"}]
    assert old.rerun(name="dbatch/b") == written | {"resumeFrom": jobs}
    assert old.rerun("--from-scratch", "--name", "again") == written
    assert old.printed["metadata"]["name"] == "again"


def test_thousands_of_scattered_failures_are_exact_although_the_status_lists_few():
    failing = set(range(0, 9000, 3))
    old = cluster(9000, 1000, shuffle=True).finish(failing=failing)
    assert old.record.failed_indexes_cut

    new = Cluster(old.rerun("--failed")).finish()

    assert (new.scheduler.runs, new.record.phase, old.said) == (Counter(failing), "Succeeded", "")
    assert len(str(new.status)) < 8 * 1024


def test_failures_that_only_a_deleted_job_knew_are_warned_of_and_never_guessed():
    old = cluster(4000, 2000).finish(failing=range(0, 4000, 2)).delete("b-1")

    assert list(Ranges.parse(old.rerun("--failed")["indexes"])) == list(range(0, 2000, 2))
    assert "warning: 1,000 of the tasks of dbatch/b that did not succeed" in old.said


def test_a_task_that_succeeded_in_a_retry_is_left_out_even_if_that_job_is_deleted():
    old = cluster(4, 2).finish(failing=[0, 3]).answer("retry-failed").finish(failing=[3])
    uids = [uid(old, "b-1-p2"), uid(old, "b-1")]
    old.delete("b-0-p2").delete("b-1-p2")

    assert Cluster(old.rerun("--failed")).sources() == {3: uids}
    assert old.said == ""


def test_a_rerun_of_a_rerun_and_its_retry_look_in_all_earlier_jobs_newest_first():
    first = cluster(6, 2).finish(failing=[1, 4, 5])
    second = Cluster(first.rerun("--failed")).finish(failing=[5])
    assert (second.record.phase, second.record.failed_indexes) == ("Failed", "5")
    assert second.rerun()["indexes"] == "1,4-5"
    assert "resumeFrom" not in second.rerun("--failed", "--from-scratch")

    third = Cluster(second.rerun("--failed")).finish(failing=[5]).answer("retry-failed")

    assert earlier(third, "b-0-p2") == [uid(third, "b-0"), uid(second, "b-1"), uid(first, "b-2")]
    assert third.finish().counts == {"succeeded": 1}


@pytest.mark.parametrize("tolerate", [3, "50%"])
def test_what_the_old_batch_tolerated_does_not_hide_that_all_tasks_fail_again(tolerate):
    old = cluster(10, 5, tolerate=tolerate).finish(failing=[2, 7])

    assert Cluster(old.rerun("--failed")).finish(failing=[2, 7]).record.phase == "Failed"
    assert "spec.tolerate is left out" in old.said


def test_tasks_that_only_kept_back_are_not_failed_ones():
    old = cluster(8, 2, only="0-1").finish(failing=[1]).edit(only="4-5").finish(failing=[4])

    assert (old.rerun("--failed")["indexes"], "only" in old.printed["spec"]) == ("1,4", False)
    assert (old.rerun()["only"], "submits only the tasks in spec.only" in old.said) == ("4-5", True)


def test_only_selects_among_the_indexes_of_a_rerun():
    new = cluster(10, 1, indexes="2,8-9", only="9").finish()

    assert (new.created, new.counts) == ([("b-2", [9])], {"succeeded": 1, "unsubmitted": 2})


@pytest.mark.parametrize("stop", [lambda world: world.edit(cancel=True), lambda world: world.answer("give-up")])
def test_a_stopped_batch_hands_on_all_that_it_had_yet_to_do(stop):
    old = cluster(10, 2, maxActiveJobs=1, only="0-8").end(failing=[1])
    stop(old).wait("1m").finish(cause="cancelled", after=0)

    spec = old.rerun("--failed")

    assert (spec["indexes"], {"cancel", "answers"} & spec.keys()) == ("1-8", set())
    assert [job["tasks"] for job in spec["resumeFrom"]] == ["1", "2-3"]
    assert "its 7 unfinished tasks are taken as well as 1 failed" in old.said
    assert "warning" not in old.said


def test_a_cancel_in_the_middle_of_a_retry_loses_no_task_and_repeats_none():
    old = cluster(4, 1, maxActiveJobs=1).finish(failing=[0, 1, 3]).answer("retry-failed").end()
    old.edit(cancel=True).wait("1m").finish(cause="cancelled", after=0)

    assert old.rerun("--failed")["indexes"] == "1,3"
    assert "warning" not in old.said


def test_a_batch_whose_jobs_are_still_stopping_is_not_rerun():
    old = cluster(2, 2)
    old.server.patch(BATCHES, NAME, {"status": {"outcome": {"result": "cancelled"}}})

    old.rerun("--failed", code=1)

    assert "is still stopping its jobs" in old.said


def test_tasks_whose_jobs_are_forgotten_are_named():
    old = cluster(4, 2).finish(failing=[3]).delete("b-0").delete("b-1")

    assert [job["tasks"] for job in old.rerun()["resumeFrom"]] == ["2-3"]
    assert "warning: the jobs of 2 tasks are deleted, so what they published there is not found: 0-1" in old.said


@pytest.mark.parametrize(
    ("template", "said"),
    [({}, "kept no checkpoints"), ({"checkpoint": {"path": "/c", "mode": "shared"}}, "an empty shared checkpoint")],
)
def test_without_an_isolated_checkpoint_a_note_says_that_nothing_is_resumed(template, said):
    old = cluster(2, template=template).finish(failing=[1])

    assert Cluster(old.rerun("--failed")).sources() == {1: []}
    assert said in old.said


@pytest.mark.parametrize(
    ("story", "name", "said"),
    [
        (lambda: cluster(2), "b", "dbatch/b has not finished; wait for it, or first run: kubectl dispatch cancel"),
        (lambda: cluster(2).finish(), "b", "no task of dbatch/b has failed"),
        (lambda: cluster(2, planOnly=True).edit(cancel=True), "b", "dbatch/b never started"),
        (lambda: cluster(2).finish(failing=[0]), "b-0", "dj/b-0 is a job"),
        (lambda: cluster(2).finish(failing=[0]), "dj/b", "there is no DispatchJob b"),
    ],
)
def test_failed_is_refused_where_it_has_no_meaning(story, name, said):
    old = story()

    assert old.rerun("--failed", name=name, code=1) is None
    assert said in old.said


def test_a_name_that_both_have_means_the_job_unless_failed_is_given():
    old = cluster(1).finish(failing=[0])
    old.add(JOBS, NAME, "failed")

    kinds = [(old.rerun(*flags), old.printed["kind"])[1] for flags in ([], ["--failed"])]

    assert kinds == ["DispatchJob", "DispatchBatch"]


def test_prerequisites_of_either_kind_and_an_upload_are_warned_of():
    old = cluster(1).finish()
    old.add(BATCHES, "both", "failed")
    old.add(JOBS, "both", "succeeded")
    old.add(BATCHES, "broken", "failed")
    upload = {"sha256": "0" * 64, "configMap": "files"}
    after = ["both", "dj/both", "dbatch/both", "broken", "dj/broken", "b"]
    old.server.patch(BATCHES, NAME, {"spec": {"template": {"after": after, "upload": upload}}})

    assert old.rerun("--from-scratch")["template"]["upload"] == upload
    assert old.said.splitlines() == [
        "warning: the uploaded folder is deleted with dbatch/b; keep that until the new batch is applied",
        "warning: spec.template.after names dbatch/both, which did not succeed; the new batch would fail at once",
        "warning: spec.template.after names broken, which did not succeed; the new batch would fail at once",
        "warning: spec.template.after names dj/broken, which is gone; the new batch would wait for it",
    ]


def one_job_each(count):
    return [{"uid": str(uuid.UUID(int=task)), "tasks": task} for task in range(count)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"indexes": "3,1000000"}, "spec.indexes: there is no task 1000000"),
        ({"indexes": "0,4", "only": "1-3"}, "spec.only: names none of the tasks in spec.indexes"),
        ({"indexes": "3-"}, "spec.indexes: '3-' is not an index"),
        ({"resumeFrom": [{"uid": "b-0", "tasks": 1}]}, "spec.resumeFrom[0].uid: 'b-0' must be a job's metadata.uid"),
        ({"resumeFrom": [{"uid": A_UID, "tasks": "0-999999999"}]}, "spec.resumeFrom[0].tasks: there is no task"),
        ({"resumeFrom": [{"uid": A_UID, "tasks": "0-999999"}] * 4}, "spec.resumeFrom: names 4,000,000 tasks in all"),
        ({"resumeFrom": one_job_each(1), "template": {}}, "spec.resumeFrom: needs published checkpoints"),
    ],
)
def test_a_mistake_in_the_fields_of_a_rerun_is_refused_by_name(fields, message):
    assert cluster(1_000_000, 100, **fields).record.refusal.message.startswith(message)


def test_a_job_resumes_from_up_to_100_earlier_ones():
    fitting, refused = (cluster(count, 0, resumeFrom=one_job_each(count)) for count in (100, 101))

    assert len(earlier(fitting, "b-0")) == 100
    assert "would resume from 101 earlier jobs, past the limit of 100; put fewer" in refused.record.refusal.message


def test_the_uids_of_a_rerun_and_of_its_retries_fit_beside_the_longest_listing():
    spec = planner.read_batch_spec(sweep(1, template=ISOLATED, resumeFrom=one_job_each(1)))
    line = script.earlier_line([A_UID] * 2 * script.MAX_EARLIER_JOBS)

    assert size_in_pod(line) <= planner._script_room(spec) - planner._SCRIPT_ROOM
    assert len(line) + script.MAX_LISTING_BYTES < 131_000


def test_a_rerun_of_10000_jobs_is_within_the_limits():
    spec = planner.read_batch_spec(sweep(10_000, template=ISOLATED, resumeFrom=one_job_each(10_000)))

    assert grouping.group(spec).resumed[9999] == [str(uuid.UUID(int=9999))]
