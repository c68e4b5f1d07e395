import os
import subprocess

import pytest

from cli.convert_samples import convert, sample

POD_NAME = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
INDEX = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
HOSTILE = 'it\'s "`false`" ; $HOME \\ *'


def job(container=None, pod=None, **spec):
    main = {"name": "work", "image": "busybox", "command": ["true"]} | (container or {})
    template = {"spec": {"restartPolicy": "Never", "containers": [main]} | (pod or {})}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"template": template} | spec}


def printing(*words, **container):
    return {"command": ["printf", "%s\n"], "args": list(words)} | container


def printed(command, **env):
    done = subprocess.run(command, env={"PATH": os.environ["PATH"], **env}, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def on_codes(action, operator, *values):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(values)}}


def rules(converted):
    return [(r["action"], r.get("budget"), r["causes"], r.get("exitCodes")) for r in converted.spec["policy"]["rules"]]


def test_fields_move_to_their_own_place_and_the_rest_goes_to_pod():
    manifest = convert(sample("job.yaml")).manifest

    main = {"name": "main", "resources": {"limits": {"cpu": "2"}}}
    main["volumeMounts"] = [{"name": "scratch", "mountPath": "/scratch"}]
    assert manifest["metadata"] == {"name": "render", "labels": {"app": "render"}}
    assert manifest["spec"].pop("policy")["rules"][0]["budget"] == 2
    assert manifest["spec"] == {
        "image": "busybox",
        "command": ["render", "--scene=café"],
        "env": {"SCENE": "café"},
        "resources": {"cpu": "2", "memory": "1Gi"},
        "queue": "team-a",
        "timeLimit": "1h30m",
        "ttlAfterFinished": "1m",
        "pod": {"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}], "containers": [main]}},
    }


def test_a_memory_request_does_not_become_a_limit():
    spec = convert(job({"resources": {"requests": {"memory": "1Gi"}, "limits": {"amd.com/gpu": 1}}})).spec

    assert spec["resources"] == {"gpus": 1, "gpuResource": "amd.com/gpu"}
    assert spec["pod"]["spec"]["containers"][0]["resources"] == {"requests": {"memory": "1Gi"}}


def test_a_suspended_job_outside_a_queue_does_not_start():
    assert convert(job(suspend=True)).spec["planOnly"] is True


def test_a_job_read_back_from_a_cluster_loses_the_old_objects_identity():
    stored = job(selector={"matchLabels": {"controller-uid": "u"}}) | {"status": {"succeeded": 1}}
    stored["metadata"] |= {"uid": "u", "creationTimestamp": None}
    stored["spec"]["template"]["metadata"] = {"labels": {"batch.kubernetes.io/job-name": "j", "app": "a"}}

    manifest = convert(stored).manifest

    assert (manifest["metadata"], manifest["spec"]["pod"]) == ({"name": "j"}, {"metadata": {"labels": {"app": "a"}}})


@pytest.mark.parametrize(("given", "args"), [(None, []), (["--lr=$(LR)", "$$", ""], ["--lr=0.1", "$", ""])])
def test_a_container_with_no_command_keeps_its_images_entrypoint(given, args):
    result = convert(job({"command": None, "args": given, "env": [{"name": "LR", "value": "0.1"}]}))

    assert (result.code, result.spec["args"], "command" in result.spec) == (0, args, False)


def test_an_entrypoint_that_is_named_becomes_the_command():
    spec = convert(job({"command": None, "args": ["--fast"]}), "--entrypoint", "python 'my app.py' $$").spec

    assert (spec["command"], "args" in spec) == (["python", "my app.py", "$$", "--fast"], False)


@pytest.mark.parametrize(
    ("container", "fields", "why"),
    [({"args": ["$(POD)"], "env": [POD_NAME]}, {}, "$(NAME) in args"), ({}, {"completions": 2}, "a batch")],
)
def test_the_entrypoint_must_be_named_where_a_shell_starts_it(container, fields, why):
    source = job({"command": None} | container, **fields)

    bare = convert(source)

    assert (bare.code, bare.text) == (1, "")
    assert why in bare.notes
    assert "--entrypoint" in bare.notes
    assert convert(source, "--entrypoint", "app").code == 0


def test_references_to_literal_variables_are_expanded_as_the_kubelet_would():
    env = [{"name": "A", "value": "1$(B)"}, {"name": "B", "value": "$(A)2"}]

    spec = convert(job(printing("$(B)", "$$(A)", "$(date)", "$A", "$(A", env=env))).spec

    assert spec["command"][2:] == ["1$(B)2", "$(A)", "$(date)", "$A", "$(A"]
    assert spec["env"] == {"A": "1$(B)", "B": "1$(B)2"}


def test_a_value_known_only_in_the_pod_is_filled_in_there_and_all_else_stays_text():
    env = [POD_NAME, {"name": "OUT", "value": "$$5/$(POD)"}]

    spec = convert(job(printing(f"{HOSTILE}$(POD)", "", env=env))).spec

    assert printed(spec["command"], POD=HOSTILE) == [HOSTILE * 2, ""]
    assert spec["pod"]["spec"]["containers"][0]["env"] == env


def test_a_reference_that_env_from_may_not_supply_stays_as_written():
    spec = convert(job(printing("$(SET)", "$(UNSET)", envFrom=[{"secretRef": {"name": "s"}}]))).spec

    assert printed(spec["command"], SET="a b") == ["a b", "$(UNSET)"]


def test_an_indexed_job_becomes_a_sweep_whose_tasks_keep_their_index():
    env = [{"name": "SHARD", "valueFrom": INDEX}, {"name": "FILE", "value": "part-$(SHARD)"}]
    main = {"command": ["sh", "-c", "echo $JOB_COMPLETION_INDEX $FILE $(JOB_COMPLETION_INDEX)"], "env": env}

    spec = convert(job(main, completionMode="Indexed", completions=8, parallelism=3, backoffLimitPerIndex=1)).spec

    assert (spec["sweep"]["count"], spec["maxActiveJobs"], spec["taskRetries"]) == (8, 3, 1)
    assert printed(spec["sweep"]["command"], DISPATCH_TASK_INDEX="5") == ["5 part-5 5"]


def test_an_init_container_that_needs_the_index_has_no_equivalent():
    init = {"name": "fetch", "image": "busybox", "command": ["sh", "-c", "get $JOB_COMPLETION_INDEX"]}

    result = convert(job(pod={"initContainers": [init]}, completionMode="Indexed", completions=2))

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: spec.completionMode" in result.notes


def test_a_job_that_is_never_retried_gets_no_rule():
    assert "policy" not in convert(job(backoffLimit=0)).spec


def test_on_failure_restarts_in_place_what_can_be():
    assert rules(convert(job(pod={"restartPolicy": "OnFailure"}))) == [
        ("restart", 6, ["out-of-memory", "non-zero-exit"], None),
        ("resubmit", 6, ["preempted", "node-lost", "unknown"], None),
    ]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (
            [on_codes("FailJob", "In", 42), {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}],
            [
                ("escalate", None, ["non-zero-exit"], [42]),
                ("resubmit", 100, ["preempted", "node-lost"], None),
                ("resubmit", 3, ["out-of-memory", "non-zero-exit", "unknown"], None),
            ],
        ),
        (
            [on_codes("Ignore", "In", 75), on_codes("FailJob", "NotIn", 1)],
            [
                ("escalate", None, ["out-of-memory", "non-zero-exit"], None),
                ("resubmit", 100, ["non-zero-exit"], [75]),
                ("resubmit", 3, ["preempted", "node-lost", "non-zero-exit", "unknown"], [1]),
            ],
        ),
    ],
)
def test_the_first_matching_rule_of_a_pod_failure_policy_decides(policy, expected):
    assert rules(convert(job(backoffLimit=3, podFailurePolicy={"rules": policy}))) == expected
