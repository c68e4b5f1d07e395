"""The alert rules, evaluated by Prometheus's own rule tester."""

import json
import re

import pytest

from dispatch_sandbox.commands import run
from harness import prometheus
from harness.chart import ROOT, render

OWN = 'job="dispatch-operator",namespace="dispatch-system"'
LEADER = f"dispatch_leader{{{OWN}}}"
OPEN = 'dispatch_open_escalations{job="dispatch-operator",namespace="team-a",kind="failed"}'
HEALTHY = {
    LEADER: "1+0x30",
    OPEN: "0+0x30",
    'dispatch_unreachable{job="dispatch-operator",namespace="team-a"}': "1 stale",
    f"dispatch_undelivered_notices{{{OWN}}}": "0+0x30",
    f'dispatch_reconcile_errors_total{{{OWN},queue="jobs"}}': "7+0x30",
    f'dispatch_queue_depth{{{OWN},queue="jobs"}}': "3+0x30",
}


@pytest.fixture(scope="module")
def promtool():
    return prometheus.program("promtool")


@pytest.fixture(scope="module")
def rules():
    (rule,) = (document for document in render(monitoring={"alerts": True}) if document["kind"] == "PrometheusRule")
    return rule["spec"]


@pytest.mark.parametrize(
    ("metric", "values", "alert"),
    [
        ("dispatch_leader", "1+0x30", None),
        ("dispatch_leader", "0+0x30", "DispatchNoLeader"),
        ("dispatch_leader", "1 1 stale", "DispatchNoLeader"),
        ("dispatch_open_escalations", "1+0x30", "DispatchEscalationOpen"),
        ("dispatch_unreachable", "1+0x30", "DispatchUnreachable"),
        ("dispatch_unreachable", "1+0x20 stale", None),
        ("dispatch_undelivered_notices", "1+0x30", "DispatchDeliveryFailing"),
        ("dispatch_reconcile_errors_total", "0+1x30", "DispatchPassesFailing"),
        ("dispatch_queue_depth", "500+0x30", "DispatchQueueBacklog"),
    ],
)
def test_each_trouble_fires_its_alert_and_no_other(promtool, rules, tmp_path, metric, values, alert):
    series = [{"series": name, "values": values if name.startswith(metric) else ok} for name, ok in HEALTHY.items()]
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25m", "exp_samples": firing}
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [case]}))

    assert "SUCCESS" in run(promtool, "test", "rules", tmp_path / "test.json")


def test_the_alerts_use_only_documented_metrics(rules):
    used = set(re.findall(r"dispatch_\w+", json.dumps(rules)))

    assert used
    assert used <= set(re.findall(r"dispatch_\w+", (ROOT / "docs" / "monitoring.md").read_text()))
