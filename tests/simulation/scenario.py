"""What a seed draws before anything runs: the faults that are switched on, the backend, and each job's spec."""

from dispatch_adapters.memory import Settings

FAULTS = {
    # For each call or event:
    "crash": 0.03,
    "lost-request": 0.06,
    "lost-reply": 0.06,
    "stalled-call": 0.04,
    "stale-watch": 0.08,
    "repeated-event": 0.05,
    "empty-find": 0.08,
    "write-conflict": 0.08,
    "failed-delivery": 0.6,
    # For each create:
    "temporary-refusal": 0.4,
    "fatal-refusal": 0.1,
    "lost-create": 0.4,
    "late-create": 0.4,
    "partial-create": 0.4,
    # For each object:
    "admin-hold": 0.25,
    "namesake": 0.1,
    "vanished-object": 0.1,
    "lost-node": 0.25,
    "lost-at-launch": 0.3,
    "slow-stop": 0.3,
    "stuck-queue": 0.2,
    "stuck-launch": 0.15,
    "unasked-requeue": 0.2,
    # For each run or job:
    "hang": 0.3,
    "two-operators": 0.8,
    "partition": 0.5,
    "foreign-object": 0.3,
    "deletion": 0.3,
    "cancel": 0.3,
    "stray-answer": 0.5,
    "changed-spec": 0.15,
}
CAUSES = (
    *("preempted", "node-lost", "out-of-memory", "time-limit", "non-zero-exit"),
    *("launch-failed", "no-capacity", "requeued", "unknown", "hung"),
)


def draw_rates(timeline):
    """A few faults at a time: with all of them on, no job would get far enough to meet the subtle ones."""
    share = timeline.random.choice((0.15, 0.3, 0.3, 0.6))
    return {kind: rate for kind, rate in FAULTS.items() if timeline.chance(share)}


def draw_job(timeline, *, whole):
    """A spec, and the settings of its backend. With `whole`, the scheduler may enforce rules itself."""
    pick, chance = timeline.random.choice, timeline.chance
    rules = _draw_rules(timeline)
    spec = {
        "backend": f"backend-{timeline.number()}",
        "command": ["train"],
        "nodes": pick((9, 11)) if chance(0.03) else pick((1, 1, 2, 2, 3)),
        "resources": {"memory": "1Gi"},
        "launchLimit": pick(("30s", "15m")),
        "nodeLostAfter": pick(("0", "30s", "2m")),
        "unresolvedAge": pick(("5s", "1m", "10m")),
        "cleanupDeadline": pick(("20s", "3m", "30m")),
        "submit": {"maxRetries": pick((0, 1, 2, 9, 9)), "firstWait": pick(("0", "2s", "20s")), "factor": pick((1, 2))},
        "policy": {"unmatched": pick(("presume-absent", "manual")), "rules": rules},
    }
    for field, limits in (("timeLimit", ("40s", "5m")), ("queueLimit", ("20s", "5m")), ("hangTimeout", ("90s", "4m"))):
        if chance(0.35):
            spec[field] = pick(limits)
    if chance(0.6):
        spec["checkpoint"] = {"mode": "shared" if chance(0.2) else "isolated", "path": "/checkpoints"}
    if chance(0.05):
        spec["policy"] |= {"supervisor": False, "acceptUnenforced": list(range(len(rules)))}
    if chance(0.02):
        spec["command"] = []
    elif chance(0.02):
        spec["planOnly"] = True
    offer = [index for index, rule in enumerate(rules) if whole and rule["action"] == "requeue" and chance(0.8)]
    return spec, Settings(offer=offer, outside=whole or chance(0.3))


def _draw_rules(timeline):
    causes = [cause for cause in CAUSES if timeline.chance(0.93)]
    timeline.random.shuffle(causes)
    count = timeline.random.choice((1, 2, 2, 3))
    rules = [_draw_rule(timeline, causes[index::count]) for index in range(min(count, len(causes)))]
    if timeline.chance(0.2):
        rules.append(_draw_rule(timeline, ["non-zero-exit"]) | {"exitCodes": [75]})
    return rules


def _draw_rule(timeline, causes):
    pick, chance = timeline.random.choice, timeline.chance
    action = pick(("resubmit", "restart", "requeue") * 3 + ("hold", "escalate"))
    if action == "restart":
        mendable = [cause for cause in causes if cause not in ("node-lost", "no-capacity")]
        action, causes = ("restart", mendable) if mendable else ("hold", causes)
    rule = {"causes": causes, "action": action}
    if action not in ("hold", "escalate"):
        rule |= {"budget": pick((1, 1, 2, 3, 12)), "backoff": pick(("0", "0", "15s"))}
        if chance(0.25):
            rule["whenSpent"] = "hold"
    if "hold" in (action, rule.get("whenSpent")):
        rule["holdFor"] = pick(("30s", "2h"))
    if action == "resubmit" and chance(0.4):
        rule |= {"avoidNodes": True, "grow": {"memory": {"percent": 50, "upTo": "2Gi"}}}
    return rule
