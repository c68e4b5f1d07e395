"""Every query of the dashboard, on a real Prometheus that scrapes a real operator."""

import re

import pytest

from harness.chart import ROOT
from harness.dashboard import KINDS, queries
from harness.jobs import AWAIT_GO, resubmit, sh
from harness.prometheus import Prometheus, free_address
from harness.waiting import until

LOST_ONCE = f"""
[ "$DISPATCH_EPOCH" = 1000000 ] || exec sleep 3
{AWAIT_GO}
echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB' >&2; exit 1
"""
LOSS = "non-zero-exit", "gpu-out-of-memory"
ALL_COUNTED = 'count({__name__=~"dispatch_open_.+_(seconds|hours)|dispatch_open_losses"} != 0) or vector(0)'


@pytest.fixture
def address():
    return free_address()


@pytest.fixture
def prometheus(tmp_path, address):
    prometheus = Prometheus(tmp_path, address)
    yield prometheus
    prometheus.kill()


def shown(prometheus, **variables):
    """At the moment of the last scrape, so that `increase()` has nothing to extrapolate."""
    (time,) = until(lambda: prometheus.query("timestamp(dispatch_leader)"), "a scrape").values()
    return {
        legend if title == "Where the time went" else title: prometheus.query(query, time)
        for (title, legend), query in queries(**variables).items()
    }


def test_the_dashboard_agrees_with_a_job_that_was_lost_and_deleted_across_a_restart(
    prometheus, address, own_space, operator, room
):
    room.set(8)
    operator.start("--listen", address)
    rules = [resubmit("non-zero-exit", backoff="2s")]
    job = own_space.run(sh(LOST_ONCE), resources=room.resources | {"gpus": 4}, rules=rules)
    job.reaches("Running")
    prometheus.await_scrape()
    until(lambda: prometheus.query("count_over_time(dispatch_kept_seconds_total[1h]) > 5"), "six scrapes of the job")
    live = shown(prometheus)
    assert live["kept"][()] >= 4
    assert (live["lost"], live["Losses by cause"], live["Jobs"]) == ({(): 0}, {}, {("Running",): 1})
    (documented,) = re.findall(r"```promql(.+?)```", (ROOT / "docs" / "monitoring.md").read_text(), re.DOTALL)
    until(lambda: prometheus.query(documented).get((), 0) > live["kept"][()], "the manual's query to grow")

    operator.kill()
    job.go()
    operator.start("--listen", address)
    usage = job.ends("none")["usage"]
    job.delete()
    counted = f"({ALL_COUNTED}) == 0 and on () dispatch_leader == 1 unless on () dispatch_jobs"
    until(lambda: prometheus.query(counted), "the job to be counted and gone")
    panels = shown(prometheus, namespace=own_space.name)

    for kind in KINDS:
        assert panels[kind] == {(): pytest.approx(usage[f"{kind}Seconds"])}
    goodput, gpus, lost_gpus = (pytest.approx(usage[key], rel=0.005) for key in ("goodput", "gpuHours", "lostGpuHours"))
    expected = {
        "Goodput": {(): goodput},
        "Goodput by namespace": {(own_space.name,): goodput},
        "GPU hours": {(): gpus},
        "GPU hours by namespace": {(own_space.name,): gpus},
        "Lost GPU hours": {(): lost_gpus},
        "Lost GPU hours by cause": {LOSS: lost_gpus},
        "Losses": {(): 1},
        "Losses by cause": {LOSS: 1},
        "Losses per hour": {LOSS[:1]: 1},
        "Lost time by cause": {LOSS: pytest.approx(usage["lostSeconds"])},
        "Time down by cause": {LOSS: pytest.approx(usage["recoveringSeconds"])},
        "Leaders": {(): 1},
        **{title: {(): 0} for title in ("Open escalations", "Unreachable", "Undelivered notices")},
    }
    assert {title: panels[title] for title in expected} == expected
    assert min(usage["lostGpuHours"], usage["goodput"], panels["Reconcile time"]["jobs",]) > 0
    assert panels["Queue depth"]["jobs",] >= 0
    assert shown(prometheus, namespace="another")["Losses"] == {(): 0}
    assert prometheus.get("label/namespace/values", **{"match[]": "dispatch_jobs"}) == [own_space.name]
    # A misspelt name would only leave its panel empty.
    used = {name.removesuffix("_bucket") for name in re.findall(r"dispatch_\w+", " ".join(queries().values()))}
    assert used <= prometheus.get("metadata").keys()
