"""The source of the chart's Grafana dashboard, whose queries are too long to keep by hand. Run it to write the JSON."""

import json

from harness.chart import CHART

FILE = CHART / "dashboards" / "dispatch-operator.json"
KINDS = ("queued", "starting", "kept", "lost", "recovering", "held")
_CHOSEN = '{namespace=~"$namespace"}'
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_HEIGHTS = {"stat": 4, "bargauge": 8, "timeseries": 8}
_LAST = {"reduceOptions": {"calcs": ["lastNotNull"], "values": False}}
_OPTIONS = {
    "stat": _LAST | {"graphMode": "none", "colorMode": "value"},
    "bargauge": _LAST | {"orientation": "horizontal", "displayMode": "basic", "text": {"valueSize": 16}},
    "timeseries": {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"}},
}


def spent(*metrics, by="", window="$__range"):
    """The counters' increase, plus what is open now, less what was open as the window began."""
    parts = []
    for metric in metrics:
        gauge = f"dispatch_open_{metric}{_CHOSEN}"
        parts += [f"increase(dispatch_{metric}_total{_CHOSEN}[{window}])", gauge, f"-{gauge} offset {window}"]
    # Unlike `+`, `or` keeps a series that the other side lacks. The label stops it from dropping any.
    labelled = (f'label_replace({part}, "part", "{number}", "", "")' for number, part in enumerate(parts))
    return f"clamp_min(sum by ({by}) ({' or '.join(labelled)}), 0)"


def goodput(**scope):
    life = spent(*(f"{kind}_seconds" for kind in KINDS), **scope)
    return f"clamp_max({spent('kept_seconds', **scope)} / ({life} > 0), 1)"


def or_zero(query):
    return f"{query} or vector(0)"


def panel(kind, title, about, unit, queries, width=6, **defaults):
    """`queries` is one, or several by their legends."""
    instant = kind != "timeseries"
    legends = queries if isinstance(queries, dict) else {title: queries}
    targets = [
        {
            "refId": chr(ord("A") + number),
            "expr": query,
            "legendFormat": legend,
            "instant": instant,
            "range": not instant,
        }
        for number, (legend, query) in enumerate(legends.items())
    ]
    defaults = {"unit": unit, "min": 0, "color": {"mode": "palette-classic"}} | defaults
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": _SOURCE,
        "gridPos": {"w": width, "h": _HEIGHTS[kind]},
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": _OPTIONS[kind],
        "targets": targets,
    }


def row(title):
    return {"type": "row", "title": title, "collapsed": False, "gridPos": {"w": 24, "h": 1}}


def alarm(title, about, query, colours=("green", "red")):
    steps = [{"color": colour, "value": value or None} for value, colour in enumerate(colours)]
    thresholds = {"mode": "absolute", "steps": steps}
    return panel("stat", title, about, "none", or_zero(query), color={"mode": "thresholds"}, thresholds=thresholds)


def cost(title, about, unit, *metrics, **defaults):
    query = f"sort_desc({spent(*metrics, by='cause, reason')} > 0)"
    return panel("bargauge", title, about, unit, {"{{cause}} / {{reason}}": query}, 12, noValue="none", **defaults)


def trend(title, about, unit, label, query, **defaults):
    return panel("timeseries", title, about, unit, {"{{" + label + "}}": query}, 8, **defaults)


def _usage():
    kinds = {kind: or_zero(spent(f"{kind}_seconds")) for kind in KINDS}
    gpus = {"{{namespace}}": f"sort_desc({spent('gpu_hours', by='namespace')} > 0)"}
    daily = goodput(by="namespace", window="1d")
    return [
        row("Goodput"),
        panel("stat", "Goodput", "The share of the jobs' time whose work was kept.", "percentunit", goodput(), max=1),
        panel("stat", "GPU hours", "Kept or lost.", "none", or_zero(spent("gpu_hours")), decimals=1),
        panel("stat", "Lost GPU hours", "Run, then thrown away.", "none", or_zero(spent("lost_gpu_hours")), decimals=1),
        panel("stat", "Losses", "Executions that were lost.", "none", or_zero(spent("losses")), decimals=0),
        panel("bargauge", "Where the time went", "Each job counts alike, whatever its size.", "s", kinds, 8),
        trend("Goodput by namespace", "Over the day before each point.", "percentunit", "namespace", daily, max=1),
        panel("bargauge", "GPU hours by namespace", "Kept or lost.", "none", gpus, 8, decimals=1, noValue="none"),
        row("What failures cost, by cause and reason"),
        cost("Losses by cause", "For the nodes, see kubectl dispatch report.", "none", "losses", decimals=0),
        cost("Lost GPU hours by cause", "Run, then thrown away.", "none", "lost_gpu_hours", decimals=1),
        cost("Lost time by cause", "A loss counts in full when it happens.", "s", "lost_seconds"),
        cost("Time down by cause", "Recovering, or held for a person.", "s", "recovering_seconds", "held_seconds"),
    ]


def _health():
    losses = f"sum by (cause) (increase(dispatch_losses_total{_CHOSEN}[1h]))"
    slowest = "histogram_quantile(0.99, sum by (queue, le) (rate(dispatch_reconcile_seconds_bucket[$__rate_interval])))"
    errors = "sum by (queue) (rate(dispatch_reconcile_errors_total[$__rate_interval]))"
    return [
        row("Health"),
        alarm("Leaders", "With none, no job is started or recovered.", "sum(dispatch_leader)", ("red", "green")),
        alarm("Open escalations", "See kubectl dispatch escalations.", f"sum(dispatch_open_escalations{_CHOSEN})"),
        alarm("Unreachable", "Jobs and batches whose calls keep failing.", f"sum(dispatch_unreachable{_CHOSEN})"),
        alarm("Undelivered notices", "In all namespaces.", "sum(dispatch_undelivered_notices)"),
        trend("Jobs", "By phase.", "none", "phase", f"sum by (phase) (dispatch_jobs{_CHOSEN})"),
        trend("Batches", "By phase.", "none", "phase", f"sum by (phase) (dispatch_batches{_CHOSEN})"),
        trend("Losses per hour", "Over the hour before each point.", "none", "cause", losses),
        trend("Queue depth", "What waits to be reconciled.", "none", "queue", "sum by (queue) (dispatch_queue_depth)"),
        trend("Reconcile time", "The 99th percentile.", "s", "queue", slowest),
        trend("Reconcile errors", "The operator's log says why.", "ops", "queue", errors, noValue="none"),
    ]


def dashboard():
    panels, x, y = [*_usage(), *_health()], 0, 0
    for number, one in enumerate(panels, 1):
        one["id"] = number
        one["gridPos"] |= {"x": x, "y": y}
        x = (x + one["gridPos"]["w"]) % 24
        y += 0 if x else one["gridPos"]["h"]
    namespaces = {
        "type": "query",
        "name": "namespace",
        "label": "Namespace",
        "datasource": _SOURCE,
        "query": "label_values(dispatch_jobs, namespace)",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
        "current": {"text": "All", "value": "$__all"},
    }
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    return {
        "uid": "dispatch-operator",
        "title": "Dispatch operator",
        "schemaVersion": 39,
        "time": {"from": "now-7d", "to": "now"},
        "refresh": "5m",
        "templating": {"list": [source, namespaces]},
        "panels": panels,
    }


def queries(window="7d", namespace=".+"):
    """Each query of the JSON by its panel's title and its legend, with the variables filled in as Grafana does."""
    return {
        (one["title"], target["legendFormat"]): target["expr"]
        .replace("$__range", window)
        .replace("$__rate_interval", "5m")
        .replace("$namespace", namespace)
        for one in json.loads(FILE.read_text())["panels"]
        for target in one.get("targets", ())
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(dashboard(), indent=1) + "\n")
