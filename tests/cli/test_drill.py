"""`drill`, offline. e2e/tests/test_drill.py compares it with a real cluster."""

import re
import shlex
from typing import get_args

import pytest

from cli.plugin import job, lines, plan, run, stream
from dispatch_operator.api.names import API_VERSION
from dispatch_operator.api.vocabulary import Cause
from harness.manual import examples

LOSSES = [cause for cause in get_args(Cause) if cause not in ("none", "cancelled")]
SLURM = {
    "apiVersion": API_VERSION,
    "kind": "DispatchBackend",
    "metadata": {"name": "hpc"},
    "spec": {
        "adapter": "slurm",
        "namespaces": ["default"],
        "defaults": {"resources": {"memory": "2Gi"}},
        "settings": {
            "ssh": {"host": "login.invalid", "user": "team", "secret": {"namespace": "ops", "name": "login"}},
            "directory": "/scratch",
            "site": {"requeue": True},
        },
    },
}
BATCH = job("sweep") | {"kind": "DispatchBatch", "spec": {"template": {"image": "busybox"}, "tasks": []}}


def rule(causes, action, **fields):
    return {"causes": causes.split(), "action": action, **fields}


def with_rules(*rules, **spec):
    return job(policy={"rules": list(rules)}, **spec)


def drill(words, *documents, output="text"):
    return run("drill", "--offline", "-o", output, "-f", "-", *words.split(" "), stdin=stream(*documents))


def played(words, *documents):
    result = drill(words, *documents, output="json")
    assert result.exit_code == 0, result.output
    (line,) = lines(result)
    return line["drill"]


def column(report, field):
    return [step.get(field) for step in report["steps"]]


def test_none_is_success():
    report = played("none", job())

    assert report["steps"] == [{"given": "none", "epoch": 1_000_000, "phase": "Succeeded", "escalations": []}]
    assert report["outcome"] == {"result": "succeeded", "cause": "none"}


@pytest.mark.parametrize("cause", LOSSES)
def test_a_cause_with_no_rule_fails_the_job_and_the_rest_is_not_played(cause):
    report = played(f"{cause} none", job(nodes=3))

    assert (column(report, "rule"), column(report, "action")) == ([None], ["fail"])
    assert (report["escalations"], report["unplayed"]) == ([f"failed:{cause}"], ["none"])


def test_a_budget_runs_out_with_a_back_off_before_each_rerun():
    manifest = with_rules(rule("preempted node-lost", "resubmit", budget=2, backoff="90s"))

    report = played("preempted node-lost preempted", manifest)

    assert column(report, "action") == ["resubmit", "resubmit", "fail"]
    assert column(report, "backoff") == ["1m30s", "1m30s", None]
    assert [covering["budgetLeft"] for covering in column(report, "rule")] == [1, 0, 0]
    assert report["outcome"] == {"result": "failed", "cause": "preempted"}


def test_the_exit_code_picks_the_rule_and_a_restart_stays_in_its_submission():
    manifest = with_rules(
        rule("non-zero-exit", "escalate"), rule("non-zero-exit", "restart", exitCodes=[75], budget=2, name="again")
    )

    report = played("non-zero-exit:75 non-zero-exit", manifest)

    assert column(report, "epoch") == [1_000_000, 1_000_001]
    assert [(r["index"], r.get("name")) for r in column(report, "rule")] == [(1, "again"), (0, None)]
    assert column(report, "action") == ["restart", "fail"]


def test_memory_and_the_time_limit_grow_to_their_ceilings():
    manifest = with_rules(
        rule("out-of-memory", "resubmit", budget=5, grow={"memory": {"percent": 100, "upTo": "3Gi"}}),
        rule("time-limit", "resubmit", budget=5, grow={"timeLimit": {"percent": 50, "upTo": "9h"}}),
        resources={"memory": "1Gi"},
        timeLimit="1h",
    )

    runs = column(played("out-of-memory time-limit out-of-memory", manifest), "next")

    assert [(r["memory"], r["timeLimit"]) for r in runs] == [("2048Mi", "1h"), ("2048Mi", "1h30m"), ("3Gi", "1h30m")]


def test_a_loss_that_had_no_node_avoids_none():
    manifest = with_rules(rule("node-lost no-capacity", "resubmit", budget=3, avoidNodes=True), queueLimit="1h")

    runs = column(played("node-lost no-capacity node-lost", manifest), "next")

    assert [r["avoidedNodes"] for r in runs] == [1, 1, 2]


HOLDS = with_rules(rule("preempted", "hold", holdFor="2h"))


def test_a_hold_stops_the_drill_and_says_how_to_go_on():
    said = drill("preempted none", HOLDS).stdout

    assert "Go on with release" in said
    assert "Not played, as the job is held: none" in said


def test_an_overdue_hold_escalates_and_can_still_be_released():
    report = played("preempted overdue release none", HOLDS)

    assert column(report, "phase") == ["Held", "Held", "Running", "Succeeded"]
    assert column(report, "action") == ["hold", None, "resubmit", None]
    assert column(report, "hold")[0] == {"instance": "hold-1000000", "overdueAfter": "2h"}
    assert column(report, "escalations") == [[], ["overdue:hold-1000000"], [], []]


@pytest.mark.parametrize(
    ("word", "outcome", "escalations"),
    [("give-up", ["failed", "preempted"], ["give-up"]), ("cancelled", ["cancelled", "cancelled"], [])],
)
def test_a_person_ends_a_held_job(word, outcome, escalations):
    report = played(f"preempted {word}", HOLDS)

    assert (list(report["outcome"].values()), report["escalations"]) == (outcome, escalations)


@pytest.mark.parametrize("word", ["release", "overdue"])
def test_an_answer_to_no_hold_is_ignored(word):
    report = played(f"{word} none", job())

    assert column(report, "ignored") == ["the job is not held", None]
    assert report["phase"] == "Succeeded"


def test_a_shared_checkpoint_holds_where_the_rule_would_resubmit():
    checkpoint = {"mode": "shared", "claimName": "data"}

    report = played("preempted release", with_rules(rule("preempted", "resubmit", budget=1), checkpoint=checkpoint))

    assert (column(report, "action"), report["budgets"]) == (["hold", "resubmit"], [])


def test_a_rule_that_nobody_enforces_fails_the_job():
    policy = {"supervisor": False, "acceptUnenforced": [0], "rules": [rule("preempted", "resubmit", budget=3)]}

    assert "enforced by nobody.\n    Fails, and escalates" in drill("preempted", job(policy=policy)).stdout


@pytest.mark.parametrize(("fields", "enforcer"), [({}, "backend"), ({"backoff": "1m"}, "supervisor")])
def test_a_requeue_on_slurm_is_bounded_whoever_enforces_it(fields, enforcer):
    requeue = rule("preempted", "requeue", budget=2, whenSpent="hold", holdFor="1h", **fields)

    report = played("preempted preempted preempted release none", with_rules(requeue, backend="hpc"), SLURM)

    assert report["first"]["memory"] == "2Gi"
    assert column(report, "rule")[0]["enforcer"] == enforcer
    assert column(report, "action") == ["requeue", "requeue", "hold", "resubmit", None]
    assert column(report, "epoch") == [1_000_000, 1_000_001, 1_000_002, None, 2_000_000]
    assert report["budgets"] == [{"rule": 0, "spent": 2}]


def test_a_job_that_would_wait_is_drilled_as_if_it_ran():
    assert played("none", job(planOnly=True, cancel=True, after=["prepare"]))["phase"] == "Succeeded"


def test_a_long_drill_of_a_wide_job_outlasts_the_folding_of_its_record():
    manifest = with_rules(rule("node-lost", "resubmit", budget=50, avoidNodes=True), nodes=1024)

    report = played(" ".join(["node-lost"] * 51), manifest)

    assert column(report, "epoch") == [number * 1_000_000 for number in range(1, 52)]
    assert report["escalations"] == ["failed:node-lost"]


def test_a_refused_job_is_shown_as_plan_shows_it_and_the_others_are_drilled():
    refused = with_rules(rule("preempted", "requeue", budget=1))

    result = drill("none", refused, job("other"), output="json")

    assert result.exit_code == 1
    assert lines(result)[0] == lines(plan(stream(refused)))[0]
    assert lines(result)[1]["drill"]["phase"] == "Succeeded"
    assert drill("none", refused).stdout.startswith("dj/train is refused: Unsupported, at step 8\n")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("preemted", "did you mean preempted?"),
        ("OOM", "Causes: none, preempted"),
        ("", "is not a cause"),
        ("preempted:3", "only non-zero-exit takes"),
        ("\x1b[2J", r"'\x1b[2J' is not a cause"),
        *((f"non-zero-exit:{code}", "from 1 to 255") for code in ("0", "256", "", "-1", "x", "²", "1" * 5000)),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_word_is_explained_before_anything_is_played(word, message):
    result = drill(f"none {word}", job())

    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_name_cannot_drive_the_terminal():
    result = drill("none", job("a\x1b[2Jb") | {"spec": {}}, output="text")

    assert result.exit_code != 0
    assert "\x1b" not in result.output


def test_a_batch_is_not_passed_over_in_silence():
    alone, beside = drill("none", BATCH), drill("none", BATCH, job())

    assert (alone.exit_code, beside.exit_code) == (2, 0)
    assert "only DispatchJobs" in alone.stderr
    assert "is passed over" in beside.stderr


@pytest.mark.parametrize("page", ["drill.md", "tutorial.md"])
def test_the_manuals_drill_prints_what_it_says(page):
    blocks = [example.text for example in examples("yaml", "sh", "text") if example.page == page]
    manifest = re.search(r"apiVersion:.*?(?=^EOF|\Z)", blocks[0], re.DOTALL | re.MULTILINE)[0]
    at = next(at for at, block in enumerate(blocks) if block.startswith("kubectl dispatch drill"))
    words = shlex.split(re.sub(r"-f \S+", "-f - --offline", blocks[at]))[2:]

    assert blocks[at + 1] in run(*words, stdin=manifest).stdout


def test_a_partly_placed_gang_gives_its_nodes_back_until_its_queue_limit():
    rules = rule("no-capacity", "resubmit", budget=1, backoff="5s")
    gang = with_rules(rules, nodes=2, gang={"timeout": "1m"}, queueLimit="5m")

    report = played("partly-placed partly-placed partly-placed none", gang)

    assert column(report, "action") == ["give-back", "give-back", "resubmit", None]
    assert column(report, "after")[:2] == ["1m", "2m"]
    assert column(report, "cause") == [None, None, "no-capacity", None]
    assert (report["budgets"], report["phase"]) == ([{"rule": 0, "spent": 1}], "Succeeded")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "Only some ranks have a node for 15m\n    Escalates as partly-placed:1."),
        ({"queueLimit": "1m"}, "Only some ranks have a node for 1m, and epoch 1000000 ends with no-capacity"),
        ({"timeLimit": "5s"}, "Only some ranks have a node for 5s, and epoch 1000000 ends with no-capacity"),
        ({"nodes": 1}, "Ignored: the job has no ranks that wait for each other"),
    ],
)
def test_without_gang_partial_placement_lasts_until_a_limit_or_a_call(fields, words):
    assert words in drill("partly-placed", job(**{"nodes": 2} | fields)).output
