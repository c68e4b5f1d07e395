"""The metrics of usage, fed with the records of real stories through the operator's cache."""

import itertools
import random
from collections import Counter
from datetime import timedelta

import pytest

from core.story import Story, rule
from dispatch_operator.controller import metrics_usage
from dispatch_operator.controller.job.store import JOB_WATCH
from dispatch_operator.controller.metrics_amounts import OF_JOBS, OF_LOSSES
from dispatch_operator.core.diagnosis.signatures import REASONS
from dispatch_operator.core.job.cost import usage
from dispatch_operator.kube.cache import Cache
from simulation.timeline import START

RESUBMIT = rule("preempted node-lost", "resubmit", budget=500, backoff="10s")
HOLD = rule("time-limit", "hold", holdFor="24h")
ISOLATED = {"checkpoint": {"mode": "isolated", "claimName": "c"}}
DAY = 24 * 3600
VERSIONS = itertools.count(1)


def document(status, name="train"):
    metadata = {"namespace": "team", "name": name, "uid": name, "resourceVersion": str(next(VERSIONS))}
    return {"metadata": metadata | {"creationTimestamp": START.isoformat()}, "spec": {}, "status": status}


class Replica:
    """Also the Prometheus that scrapes it."""

    def __init__(self, story, leads=True):
        self.story, self.leads, self.cache = story.edit(created=START), leads, Cache(JOB_WATCH)
        self.metrics = metrics_usage.UsageMetrics(lambda: self.leads, lambda: story.now)
        self.cache.listen(self.metrics.changed)
        self.cache.put(document(story.status))
        self.seen, self.first, self.last = len(story.writes), {}, {}

    def watch(self):
        for status in self.story.writes[self.seen :]:
            self.cache.put(document(status))
        self.seen = len(self.story.writes)
        return self

    def scrape(self, scraper="10.0.0.1"):
        self.metrics.scraped(scraper)
        samples = (sample for family in self.metrics.collect() for sample in family.samples)
        values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
        assert all(values[key] >= was for key, was in self.last.items() if key[0].endswith("_total"))
        self.first, self.last = values | self.first, values
        return values

    def follow(self):
        self.watch().scrape()
        self.scrape()
        return self

    def increase(self, metric):
        return sum(now - self.first[key] for key, now in self.last.items() if key[0] == f"dispatch_{metric}_total")

    def open(self, metric):
        return sum(now for key, now in self.last.items() if key[0] == f"dispatch_open_{metric}")


def noted(story, index=-1, **fields):
    """As if the operator had recorded this of an execution."""
    executions = [dict(execution) for execution in story.status["executions"]]
    executions[index] |= fields
    story.writes.append(story.status | {"executions": executions})
    return story.tamper(story.writes[-1])


def published(story):
    return noted(story, keptUntil=story.now.isoformat())


def expected(story):
    losses = sum(cost.count for cost in usage.losses(story.record, START, story.now))
    spent = usage.usage(story.record, START, story.now)
    return {metric: losses if metric == "losses" else getattr(spent, metric) for metric in OF_JOBS | OF_LOSSES}


def test_a_long_healthy_job_shows_as_it_runs_with_no_write():
    story = Story(resources={"gpus": 8}).start()
    replica = Replica(story)

    story.wait("720h")

    assert (replica.follow().open("kept_seconds"), replica.open("gpu_hours")) == (30 * DAY, 8 * 720)
    story.end("none", 0)
    assert (replica.follow().increase("kept_seconds"), replica.open("kept_seconds")) == (30 * DAY, 0)


def test_a_checkpoint_makes_kept_time_final_and_a_loss_takes_only_the_rest():
    story = Story(RESUBMIT, **ISOLATED).start()
    replica = Replica(story)
    published(story.wait("10m")).wait("90s")
    assert (replica.follow().increase("kept_seconds"), replica.open("kept_seconds")) == (600, 90)

    story.end("preempted")

    assert (replica.follow().open("kept_seconds"), replica.open("lost_seconds")) == (0, 90)
    assert replica.last["dispatch_losses_total", "team", "preempted", "none"] == replica.increase("losses") == 1


def test_lost_time_is_not_counted_until_the_successor_has_said_where_it_resumed():
    story = Story(RESUBMIT, **ISOLATED).start()
    replica = Replica(story)
    story.wait("10m").end("node-lost").wait("30s").start()
    assert (replica.follow().increase("lost_seconds"), replica.open("lost_seconds")) == (0, 600)

    noted(noted(story, 0, keptUntil=(START + timedelta(minutes=9)).isoformat()), resumedFrom=9)

    assert (replica.follow().increase("lost_seconds"), replica.increase("kept_seconds")) == (60, 540)


def test_final_time_that_is_taken_back_lowers_the_gauge_and_is_not_counted_again():
    story = Story(RESUBMIT, **ISOLATED).start()
    replica = Replica(story)
    published(story.wait("10m")).end("preempted").wait("30s").start()
    replica.follow()

    noted(noted(story, 0, keptUntil=(START + timedelta(minutes=4)).isoformat()), resumedFrom=4)

    assert (replica.follow().increase("kept_seconds"), replica.open("kept_seconds")) == (600, -360)
    story.wait("1h").end("none", 0)
    assert replica.follow().increase("kept_seconds") == story.record.usage.kept_seconds == 3840


@pytest.mark.parametrize("ends", [True, False])
def test_a_deleted_job_stays_counted(ends):
    story = Story().start()
    replica = Replica(story)
    story.wait("1h").end("none", 0) if ends else story.wait("1h")

    replica.watch().cache.drop(document(story.status))
    story.wait("1h")

    assert (replica.follow().increase("kept_seconds"), replica.open("kept_seconds")) == (3600, 0)


def test_a_new_leader_does_not_count_the_old_ones_writes_that_reach_it_late():
    story = Story(RESUBMIT).start()
    old, new = Replica(story), Replica(story, leads=False)
    story.wait("10m").end("preempted").wait("30s").start().wait("1m")
    old.follow()
    assert not any(name.startswith("dispatch_open_") for name, *_ in new.scrape())

    new.leads = True

    assert (old.increase("lost_seconds"), new.follow().increase("lost_seconds")) == (600, 0)


def test_a_series_is_zero_until_every_prometheus_of_a_pair_has_seen_it_whoever_else_looks():
    story = Story(RESUBMIT).start()
    replica, key = Replica(story), ("dispatch_losses_total", "team", "preempted", "none")
    story.end("preempted")

    scrapes = [replica.watch().scrape(scraper)[key] for scraper in (None, None, "a", "b", "a", "b")]

    assert scrapes == [0, 0, 0, 0, 1, 1]


def test_a_scraper_that_is_no_prometheus_gets_the_count_after_two_minutes():
    story = Story(RESUBMIT).start()
    replica = Replica(story)
    story.end("preempted")
    replica.watch().scrape(None)
    assert (replica.increase("losses"), replica.open("losses")) == (0, 1)

    story.wait("2m")
    replica.scrape(None)

    assert (replica.increase("losses"), replica.open("losses")) == (1, 0)


def test_no_users_reason_and_no_node_is_a_label_and_folding_counts_nothing_twice():
    story = Story(RESUBMIT)
    replica = Replica(story)
    for number, reason in enumerate([*REASONS, "my-own", "none"] * 3):
        noted(story.start(f"n{number}").wait("2m").end(("preempted", "node-lost")[number // 12 % 2]), reason=reason)
        story.wait("10s")
        replica.follow()
    story.lose("none", 0)

    labels = {label for _, *labels in replica.follow().last for label in labels}
    assert labels == {"team", "preempted", "node-lost", "other", "none", *REASONS}
    assert any(cost.reason is None for cost in story.record.folded.losses)
    assert (replica.increase("lost_seconds"), replica.increase("losses")) == (36 * 120, 36)


@pytest.mark.parametrize(
    "damage",
    [{"executions": [{"id": "x", "cause": "new"}]}, {"executions": [], "folded": {"executions": {"hung": 1}}}],
)
def test_an_unreadable_record_breaks_nothing_and_is_counted_once_it_is_mended(damage):
    story = Story().start()
    replica = Replica(story)
    replica.cache.put(document(story.status | damage))
    replica.cache.put(document(story.status | damage, "never-readable"))
    replica.follow()

    story.wait("1h").end("none", 0)

    assert (replica.follow().increase("kept_seconds"), replica.open("kept_seconds")) == (3600, 0)


def test_no_record_is_read_for_a_scrape_or_for_a_settled_job(monkeypatch):
    story, settled = Story().start(), Story().lose("none", 0).status
    replica = Replica(story)
    monkeypatch.delattr(metrics_usage, "read_record")

    for _ in range(2):
        replica.cache.put(document(settled, "old"))
    replica.cache.drop(document(settled, "old"))
    story.now += timedelta(minutes=1)

    assert replica.follow().open("kept_seconds") == 60


@pytest.mark.parametrize("seed", range(8))
def test_the_increases_and_the_gauges_add_up_to_the_jobs_usage_across_restarts_and_leaders(seed):
    chance, story = random.Random(seed), Story(RESUBMIT, HOLD, resources={"gpus": 3}, **ISOLATED)
    leader, standby, gone = Replica(story), Replica(story, leads=False), Counter()

    def check():
        nonlocal leader, standby
        leader.follow()
        standby.follow()
        counted = {m: gone[m] + leader.increase(m) + standby.increase(m) + leader.open(m) for m in expected(story)}
        assert counted == pytest.approx(expected(story), abs=1e-4)
        if chance.random() < 0.3:
            leader.leads, standby.leads = False, True
            leader, standby = standby, leader
        elif chance.random() < 0.3:
            gone.update({metric: leader.increase(metric) for metric in counted})
            leader = Replica(story.pause_operator("5s"))

    for _ in range(14):
        story.wait(f"{chance.randint(11, 60)}s").start().wait(f"{chance.randint(61, 900)}s")
        check()
        if chance.random() < 0.6:
            published(story).wait("40s")
            check()
        story.end(chance.choice(["preempted", "node-lost", "time-limit"]))
        check()
        if hold := story.record.hold:
            story.wait("7m").answer("release", hold.instance)
            check()
    story.wait("1m").lose("none", 0)
    check()
    assert story.record.folded.usage
    assert leader.follow().open("kept_seconds") == 0


def test_gpu_hours_are_counted_by_each_executions_own_gpus_across_a_move():
    fallbacks = [{"name": "campus", "backend": "slurm", "resources": {"gpus": 4}}]
    moving = rule("preempted", "resubmit", budget=1, fallBack=True)
    story = Story(moving, others={"slurm": {"outside": True}}, fallbacks=fallbacks, resources={"gpus": 1})
    replica = Replica(story).follow()

    story.start().wait("2h").end("preempted").start().wait("1h")
    assert replica.follow().increase("gpu_hours") + replica.open("gpu_hours") == pytest.approx(6)

    story.end("none", 0)
    assert [replica.follow().increase(metric) for metric in ("gpu_hours", "lost_gpu_hours")] == pytest.approx([6, 2])
