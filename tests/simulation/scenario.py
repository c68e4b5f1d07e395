"""What a seed draws before anything runs: the faults that are switched on, the backend, and each job's spec."""

from dataclasses import dataclass, field

from dispatch_adapters.memory import Settings
from simulation.culprits import ERRORS, JOB_SIGNATURE, PEER_LOST

FAULTS = {
    # For each call or event:
    "crash": 0.03,
    "lost-request": 0.06,
    "lost-reply": 0.06,
    "stalled-call": 0.04,
    "stale-watch": 0.08,
    "repeated-event": 0.05,
    "empty-find": 0.08,
    "partial-find": 0.4,
    "paused-find": 0.5,
    "write-conflict": 0.08,
    "failed-delivery": 0.6,
    # For each create:
    "temporary-refusal": 0.4,
    "fatal-refusal": 0.1,
    "lost-create": 0.4,
    "late-create": 0.4,
    "partial-create": 0.4,
    "full-cluster": 0.4,
    "too-large": 0.8,
    # For each object:
    "admin-hold": 0.25,
    "recreated-object": 0.1,
    "vanished-object": 0.1,
    "lost-node": 0.25,
    "lost-at-launch": 0.3,
    "slow-stop": 0.3,
    "stuck-queue": 0.2,
    "stuck-launch": 0.15,
    "unasked-requeue": 0.2,
    "rerun-before-stop": 0.6,
    "hidden-peer-loss": 0.3,
    "clean-exit-on-stop": 0.5,
    "stopped-by-a-person": 0.2,
    "evicted": 0.15,
    "rebooted-node": 0.15,
    "gave-up-on-a-peer": 0.5,
    "freed-node": 0.5,
    "node-at-the-timeout": 0.3,
    "hidden-memory-kill": 0.4,
    "suspension": 0.5,
    "unreadable-output": 0.2,
    # For each run or job:
    "own-error": 0.4,
    "late-error": 0.4,
    "hang": 0.3,
    "crash-loop": 0.3,
    "two-operators": 0.8,
    "partition": 0.5,
    "outage": 0.5,
    "foreign-object": 0.3,
    "deletion": 0.3,
    "cancel": 0.3,
    "stray-answer": 0.5,
    "changed-spec": 0.15,
    "unknown-field": 0.6,
    "unknown-plan-field": 0.3,
    "unknown-value": 0.3,
}
# Where jobs have fallbacks, each of these is on in half of the seeds.
MOVE_FAULTS = {"outage": 0.6, "outage-at-a-loss": 0.2, "outage-before-a-move": 0.5, "outage-after-a-move": 0.3}
MOVE_FAULTS |= {"deleted-node": 0.6, "stuck-queue": 0.25}
CAUSES = (
    *("preempted", "node-lost", "out-of-memory", "time-limit", "non-zero-exit"),
    *("launch-failed", "no-capacity", "requeued", "unknown", "hung"),
)


@dataclass(frozen=True)
class Theme:
    """Some mistakes show only when several rare things meet. A theme makes them meet."""

    rates: dict = field(default_factory=dict)
    """The faults that are always on."""
    recovers: bool = True
    """Whether jobs are lost often, have a rule for every loss, and meet few other faults, so that they rerun often."""
    actions: tuple = ("resubmit", "restart", "requeue") * 3 + ("hold", "escalate")
    nodes: tuple = (1, 1, 2, 2, 3)
    backoffs: tuple = (None, None, "0", "15s", "1m")
    budgets: tuple = (1, 2, 3, 4)
    holds_when_spent: float = 0.25
    storm_lengths: tuple = (200, 600)
    people_look: int = 2
    """How often in the storm somebody does what status says."""
    limits: dict = field(default_factory=dict)
    """The chance that a job has a limit, where that is not the usual one."""
    unresolved_ages: tuple = ("5s", "1m", "10m")
    max_retries: tuple = (0, 1, 2, 9, 9)
    one_object: float = 0.25
    """The chance that one object stands for all ranks."""
    gang: float = 0.3
    reasons: float = 0.1
    """The chance that a job has rules with reasons."""
    checkpoint: float = 0.6
    refills: bool = False
    """Whether jobs have an isolated checkpoint and rules that it refills, and often `nodeSilentAfter`."""


ANYTHING = Theme(recovers=False, budgets=(1, 1, 2, 3, 12), storm_lengths=(60, 1500), people_look=0)
GROWTH = Theme(
    {"hang": 0.2, "stuck-queue": 0.1},
    actions=("resubmit",) * 6 + ("restart", "hold"),
    nodes=(1, 1, 2),
    limits={"timeLimit": 0.9},
)
PEERS = Theme(
    {"hidden-peer-loss": 0.5, "slow-stop": 0.35, "lost-node": 0.1, "partial-find": 0.15, "clean-exit-on-stop": 0.3},
    actions=("restart", "restart", "restart", "resubmit", "resubmit", "requeue", "hold"),
    nodes=(2, 2, 3),
    one_object=0,
)
NATIVE_RERUNS = Theme(
    {"unasked-requeue": 0.4, "rerun-before-stop": 0.7, "hang": 0.4, "slow-stop": 0.3},
    actions=("restart", "restart", "requeue", "requeue", "resubmit"),
    one_object=1,
    limits={"timeLimit": 0.9},
)
STALE_OPERATOR = Theme(
    {"two-operators": 1, "paused-find": 1, "temporary-refusal": 0.1},
    actions=("resubmit", "restart") * 4 + ("hold",),
    nodes=(1, 1, 1, 2),
    backoffs=("15s",),
)
SLOW_STOPS = Theme(
    {"slow-stop": 0.7, "lost-node": 0.15, "hang": 0.2},
    limits={"timeLimit": 0.9},
    actions=("restart", "restart", "resubmit", "resubmit", "requeue"),
    nodes=(2, 2, 3),
)
OUTAGES = Theme({"outage": 1}, actions=("restart", "requeue", "resubmit"), unresolved_ages=("5s", "5s", "1m"))
LATER_RELEASE = Theme(
    {"unknown-field": 0.8, "unknown-plan-field": 0.6, "unknown-value": 0.5, "outage": 0.2, "temporary-refusal": 0.3}
)
GANGS = Theme(
    {"full-cluster": 0.8, "two-operators": 0.5, "stalled-call": 0.01, "stale-watch": 0.02}
    | {"temporary-refusal": 0.2, "partial-create": 0.5, "node-at-the-timeout": 0.15},
    nodes=(2, 2, 3),
    budgets=(1, 2),
    max_retries=(0, 1, 1, 1, 2, 9),
    limits={"queueLimit": 0.6},
    one_object=0,
    gang=1,
)
MISSING_PEERS = Theme(
    {"full-cluster": 0.5, "stuck-launch": 0.45, "hang": 0.3, "stalled-call": 0.02}
    | {"gave-up-on-a-peer": 0.6, "freed-node": 0.8},
    nodes=(2, 2, 3),
    budgets=(1, 2),
    limits={"timeLimit": 0.7, "queueLimit": 0.2},
    one_object=0,
    gang=0.2,
)
SILENT_RANKS = Theme(
    {"hang": 0.6, "hidden-memory-kill": 0.4, "suspension": 0.8, "slow-stop": 0.2, "rerun-before-stop": 0.2},
    budgets=(1, 2),
    limits={"timeLimit": 0.5, "hangTimeout": 0.8},
    one_object=0.7,
)
CRASH_LOOPS = Theme(
    {"crash-loop": 0.95},
    actions=("resubmit",) * 4 + ("restart",),
    nodes=(1,),
    backoffs=(None,) * 6 + ("0",),
    budgets=(12,),
    storm_lengths=(200, 1200),
    one_object=0.1,
)
OUTGROWN = Theme(
    {"too-large": 0.9}, actions=("resubmit",), nodes=(1,), backoffs=("0",), holds_when_spent=0.7, people_look=10
)
CULPRITS = Theme(
    {"own-error": 0.9, "late-error": 0.4, "unreadable-output": 0.15},
    actions=("resubmit",) * 6 + ("restart", "requeue", "hold"),
    nodes=(1, 2, 2, 2, 3),
    budgets=(2, 4),
    reasons=0.9,
)
REFILLS = Theme(
    {"same-step": 0.4, "publish-on-stop": 0.8, "lost-node": 0.3, "hang": 0.15, "stopped-by-a-person": 0.4},
    actions=("resubmit",) * 4 + ("restart", "requeue"),
    nodes=(1, 1, 2),
    backoffs=(None, "0", "15s"),
    budgets=(1, 2, 3, 4),
    storm_lengths=(300, 900),
    limits={"timeLimit": 0.6},
    refills=True,
)
LEFTOVERS = Theme(
    {"outage-before-a-move": 0.6, "outage-after-a-move": 0.5, "slow-stop": 0.7, "lost-node": 0.3}
    | {"late-create": 0.15, "rerun-before-stop": 0.3},
    actions=("resubmit", "resubmit", "requeue"),
    nodes=(1, 2, 2, 2),
    backoffs=(None, "0", "15s"),
    budgets=(1, 2, 3),
    unresolved_ages=("5s", "5s", "1m"),
    one_object=0.25,
    checkpoint=0.45,
)
# Seeds take these in turn.
THEMES = (
    *(ANYTHING, GROWTH, ANYTHING, PEERS, ANYTHING, NATIVE_RERUNS),
    *(ANYTHING, STALE_OPERATOR, GROWTH, OUTAGES, REFILLS, LATER_RELEASE, SLOW_STOPS),
    *(GANGS, MISSING_PEERS, SILENT_RANKS, CRASH_LOOPS, OUTGROWN, CULPRITS),
)


def theme_of(seed):
    """Where jobs have fallbacks, half of the seeds that draw faults freely make way for LEFTOVERS."""
    turn = seed % len(THEMES)
    return LEFTOVERS if has_fallbacks(seed) and turn in (0, 4) else THEMES[turn]


def has_fallbacks(seed):
    """Every other round of the themes has several backends, and jobs that move between them."""
    return seed // len(THEMES) % 2 == 0


def draw_rates(timeline, theme):
    """A few faults at a time: with all of them on, no job would get far enough to meet the subtle ones."""
    share = timeline.random.choice((0, 0.05, 0.15) if theme.recovers else (0.15, 0.3, 0.3, 0.6))
    return {kind: rate for kind, rate in FAULTS.items() if timeline.chance(share)} | theme.rates


def draw_job(timeline, theme, *, one_object):
    """A spec, and the settings of its backend. With `one_object`, the scheduler may enforce rules itself."""
    pick, chance = timeline.random.choice, timeline.chance
    rules = _draw_rules(timeline, theme)
    spec = {
        "backend": f"backend-{timeline.number()}",
        "command": ["train"],
        "nodes": pick((9, 11)) if chance(0.03) else pick(theme.nodes),
        "launchLimit": pick(("30s", "15m")),
        "nodeLostAfter": pick(("0", "30s", "2m")),
        "unresolvedAge": pick(theme.unresolved_ages),
        "cleanupDeadline": pick(("20s", "3m", "30m")),
        "submit": {
            "maxRetries": pick(theme.max_retries),
            "firstWait": pick(("0", "2s", "20s")),
            "factor": pick((1, 2)),
        },
        "policy": {"unmatched": pick(("presume-absent", "manual")), "rules": rules},
    }
    spec["policy"]["signatures"] = [JOB_SIGNATURE]
    for name, limits in (
        ("timeLimit", ("40s", "5m")),
        ("queueLimit", ("20s", "1m", "5m")),
        ("hangTimeout", ("90s", "4m")),
    ):
        if chance(theme.limits.get(name, 0.35)):
            spec[name] = limits[0] if theme.recovers and name != "queueLimit" else pick(limits)
    if chance(0.9):
        spec["resources"] = {"memory": "1Gi"}
    if not one_object and chance(theme.gang):
        spec["gang"] = {"timeout": pick(("5s", "20s", "2m"))}
    if chance(0.3):
        spec["submit"]["maxWait"] = "30s"
    for rule in rules:
        if rule["action"] == "resubmit":
            rule |= _draw_growth(timeline, spec)
    if theme.refills:
        if not one_object and chance(0.6):
            spec |= {"nodeSilentAfter": "25s", "nodeLostAfter": "2m"}
        spec["checkpoint"] = {"mode": "isolated", "path": "/checkpoints"}
        for rule in (rule for rule in rules if "budget" in rule and chance(0.8)):
            rule["refill"] = "checkpoint"
    elif chance(theme.checkpoint):
        spec["checkpoint"] = {"mode": "shared" if chance(0.2) else "isolated", "path": "/checkpoints"}
    if chance(0.05):
        spec["policy"] |= {"supervisor": False, "acceptUnenforced": list(range(len(rules)))}
    if chance(0.02):
        spec["command"] = []
    elif chance(0.02):
        spec["planOnly"] = True
    offer = [index for index, rule in enumerate(rules) if one_object and rule["action"] == "requeue" and chance(0.7)]
    return spec, Settings(offer=offer, outside=one_object or chance(0.3))


def _draw_rules(timeline, theme):
    causes = [cause for cause in CAUSES if theme.recovers or timeline.chance(0.93)]
    timeline.random.shuffle(causes)
    # A rule with exitCodes may have other causes too, which the codes do not narrow.
    beside_codes = [causes.pop()] if causes[-1] != "non-zero-exit" and timeline.chance(0.1) else []
    count = timeline.random.choice((1, 2, 2, 3))
    rules = [_draw_rule(timeline, theme, causes[index::count]) for index in range(min(count, len(causes)))]
    if beside_codes or timeline.chance(0.4):
        by_code = _draw_rule(timeline, theme, ["non-zero-exit", *beside_codes]) | {"exitCodes": [75]}
        rules.insert(timeline.random.randint(0, len(rules)), by_code)
    if timeline.chance(theme.reasons):
        reasons = timeline.random.sample([*filter(None, ERRORS), PEER_LOST], 5)
        for narrowed in (
            {"reasons": reasons[:2]},
            {"reasons": reasons[2:4]},
            {"reasons": reasons[1:], "exitCodes": [75]},
        ):
            rule = _draw_rule(timeline, theme, ["non-zero-exit"]) | narrowed
            rules.insert(timeline.random.randint(0, len(rules)), rule)
    return rules


def _draw_rule(timeline, theme, causes):
    pick, chance = timeline.random.choice, timeline.chance
    action = pick(theme.actions)
    if action == "restart":
        mendable = [cause for cause in causes if cause not in ("node-lost", "no-capacity")]
        action, causes = ("restart", mendable) if mendable else ("hold", causes)
    rule = {"causes": causes, "action": action}
    if action not in ("hold", "escalate"):
        rule["budget"] = pick(theme.budgets)
        if backoff := pick(theme.backoffs):
            rule["backoff"] = backoff
        if chance(theme.holds_when_spent):
            rule["whenSpent"] = "hold"
    if "hold" in (action, rule.get("whenSpent")):
        rule["holdFor"] = pick(("30s", "2h"))
    return rule


def _draw_growth(timeline, spec):
    """Rules get different ceilings, so that one may find a limit already grown past its own."""
    pick, chance = timeline.random.choice, timeline.chance
    grow = {}
    if "resources" in spec and chance(0.6):
        grow["memory"] = {"percent": pick((33, 50)), "upTo": pick(("1200Mi", "2Gi", "8Gi"))}
    if "timeLimit" in spec and chance(0.7):
        ceilings = ("50s", "80s", "4m") if spec["timeLimit"] == "40s" else ("6m", "12m")
        grow["timeLimit"] = {"percent": pick((33, 50)), "upTo": pick(ceilings)}
    return {"avoidNodes": chance(0.5)} | ({"grow": grow} if grow else {})
