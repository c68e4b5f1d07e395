"""The dashboard's ConfigMap, and its queries over a week, by Prometheus's own rule tester."""

import json
import re

import pytest

from dispatch_sandbox.commands import run
from harness import dashboard, prometheus
from harness.chart import ROOT, render, template

HOUR = 3600
WEEK = 168


def config_maps(**values):
    return [document for document in render(monitoring=values) if document["kind"] == "ConfigMap"]


def test_the_json_is_up_to_date():
    assert json.loads(dashboard.FILE.read_text()) == dashboard.dashboard(), "PYTHONPATH=e2e python -m harness.dashboard"


def test_the_sidecar_gets_the_json_only_if_it_is_asked_for():
    (config_map,) = config_maps(dashboard={"enabled": True})

    assert config_map["data"] == {"dispatch-operator.json": dashboard.FILE.read_text()}
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert config_map["metadata"]["namespace"] == "dispatch-system"
    assert config_maps() == config_maps(dashboard=None) == []


def test_it_can_be_put_where_a_sidecar_looks():
    place = {"namespace": "123", "labels": {"board": "yes"}, "annotations": {"grafana_folder": "ML: jobs"}}

    (metadata,) = (config_map["metadata"] for config_map in config_maps(dashboard={"enabled": True, **place}))

    assert (metadata["namespace"], metadata["annotations"]) == ("123", place["annotations"])
    assert metadata["labels"]["board"] == "yes"
    assert "dashboard" in template({"monitoring": {"dashboard": True}}, check=False).stderr


def test_it_uses_only_documented_metrics():
    used = re.findall(r"dispatch_\w+", " ".join(dashboard.queries().values()))
    documented = re.findall(r"dispatch_\w+", (ROOT / "docs" / "monitoring.md").read_text())

    assert {name.removesuffix("_bucket") for name in used} <= set(documented)


@pytest.mark.parametrize(
    ("series", "hours"),
    [
        pytest.param(
            {("open_kept_seconds", "a"): f"{600 * HOUR}+{HOUR}x200", ("kept_seconds_total", "a"): "0x200"},
            {"kept": WEEK, "lost": 0},
            id="a month-long job that is still running",
        ),
        pytest.param(
            {
                ("open_kept_seconds", "a"): f"{600 * HOUR}+{HOUR}x100",
                ("open_kept_seconds", "b"): f"_x101 {701 * HOUR}+{HOUR}x48 0x50",
                ("kept_seconds_total", "a"): "0x100",
                ("kept_seconds_total", "b"): f"_x101 0x48 {750 * HOUR}x50",
            },
            {"kept": 150 - (200 - WEEK), "lost": 0},
            id="one that ends under another leader",
        ),
        pytest.param(
            {
                ("open_kept_seconds", "a"): f"0+{HOUR}x99 0x100",
                ("lost_seconds_total", "a"): f"_x100 0 {100 * HOUR}x99",
            },
            {"kept": 0, "lost": 100},
            id="one that is lost",
        ),
    ],
)
def test_a_week_has_its_own_share_of_a_long_job(tmp_path, series, hours):
    inputs = [
        {"series": f'dispatch_{name}{{namespace="team",instance="{instance}"}}', "values": values}
        for (name, instance), values in series.items()
    ]
    queries = [
        {
            "expr": f"round(({dashboard.queries()['Where the time went', kind]}) / {HOUR})",
            "eval_time": "200h",
            "exp_samples": [{"labels": "{}", "value": value}],
        }
        for kind, value in hours.items()
    ]
    case = {"interval": "1h", "input_series": inputs, "promql_expr_test": queries}
    (tmp_path / "test.json").write_text(json.dumps({"evaluation_interval": "1h", "tests": [case]}))

    assert "SUCCESS" in run(prometheus.program("promtool"), "test", "rules", tmp_path / "test.json")
