"""A batch/v1 Job. One with several completions, or with indexes, becomes a batch."""

from dispatch_operator.api.batch import MAX_ACTIVE_JOBS
from dispatch_operator.cli.convert import metadata, pod, retries
from dispatch_operator.cli.convert.fields import Field
from dispatch_operator.cli.convert.target import MAX_TASK_RETRIES, Hints, Target, capped
from dispatch_operator.cli.convert.variables import INDEX, INDEX_KEY


def convert(source: Field, hints: Hints) -> Target:
    target, spec = Target(), source["spec"]
    metadata.carry(source, target)
    metadata.carry_controls(spec, target)
    if (mode := spec["completionMode"].text("NonIndexed")) not in ("Indexed", "NonIndexed"):
        raise spec["completionMode"].error("must be Indexed or NonIndexed")
    indexed, count = mode == "Indexed", _count(spec, target)
    if indexed or count > 1:
        at_once = min(spec["parallelism"].count(1), count) or 1
        target.batch["maxActiveJobs"] = capped(spec["parallelism"], at_once, MAX_ACTIVE_JOBS, "maxActiveJobs")
    spec["selector"].drop("the operator finds its pods by its own labels")
    main = pod.main_container(spec["template"])
    _carry_retries(spec, main["name"].text(), target)
    pod.carry(spec["template"], main, target, hints, indexed=indexed)
    if target.batch:
        target.sweep(count=count)
        spec["completions"].change("each completion is a task of a batch, so the image must have sh")
    if indexed and any(word in str(target.job["pod"]) for word in (INDEX, INDEX_KEY)):
        spec["completionMode"].block("only the command can be given the index, and another part of the pod reads it")
    return target


def _count(spec: Field, target: Target) -> int:
    parallelism, completions = spec["parallelism"], spec["completions"]
    if parallelism.count(1) == 0:
        target.plan_only = True
        parallelism.change("0 becomes planOnly")
    if not completions and parallelism.count(1) > 1:
        parallelism.change("each worker is a task that must succeed; in a Job without completions, one is enough")
    if completions.count(1) == 0:
        completions.block("is 0, so there is nothing to run")
    return completions.count(parallelism.count(1) or 1)


def _carry_retries(spec: Field, main: str, target: Target) -> None:
    restart, limit = spec.at("template.spec.restartPolicy"), spec["backoffLimit"]
    if restart.text("Never") not in ("Never", "OnFailure"):
        raise restart.error("must be Never or OnFailure")
    if target.batch and spec["backoffLimitPerIndex"]:
        limit.drop("a batch counts each task's failures, and not their sum")
        limit = spec["backoffLimitPerIndex"]
        spec["maxFailedIndexes"].drop("a batch never stops early; like the Job, it fails in the end if a task did")
    budget = capped(limit, limit.count(retries.DEFAULT_BACKOFF_LIMIT), retries.MAX_BUDGET, "the budget")
    rules = retries.from_failure_policy(spec["podFailurePolicy"], main, budget, batch=bool(target.batch))
    what = f"{budget}" if limit else f"the default of {budget}"
    if target.batch and budget:
        target.batch["taskRetries"] = capped(limit, budget, MAX_TASK_RETRIES, "taskRetries")
        limit.change(f"{what} counts for each task, which is retried at once in the same pod; a rule covers lost pods")
    elif budget:
        if restart.value == "OnFailure" and not spec["podFailurePolicy"]:
            rules = retries.rerun_rules(["out-of-memory", "non-zero-exit"], budget, "restart")
            rules += retries.rerun_rules([*retries.DISRUPTIONS, "unknown"], budget)
            restart.change("becomes a restart rule: the same node, but a new pod, with empty emptyDir volumes")
        limit.change(f"{what} becomes {'each' if len(rules) > 1 else 'the'} rule's budget, and the wait does not grow")
    if target.batch and limit is spec["backoffLimit"]:
        limit.change("a task that fails for good does not stop the others")
    target.job["policy"] = {"rules": rules} if rules else {}
