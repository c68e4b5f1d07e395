"""What the planner says of jobs and settings for Slurm. Nothing is run."""

import pytest

from dispatch_adapters.slurm.sbatch.scripts import submit_script
from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.api.reading import UnreadableError
from dispatch_operator.backends import site_of
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.port import JobRef, Request

LOGIN = {"host": "login", "user": "me", "secret": {"namespace": "ops", "name": "key"}}


def planned(settings=(), **spec):
    backend = BackendSpec(adapter="slurm", settings={"local": True, "directory": "/jobs"} | dict(settings))
    return plan(JobSpec.model_validate({"command": ["true"]} | spec), site_of("hpc", backend, None))


def requeue(cause, **more):
    return {"rules": [{"causes": [cause], "action": "requeue", "budget": 2, **more}]}


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--hold", "the operator's to set"),
        ("--job-name=x", "the operator's to set"),
        ("--job=x", "--job-name is the operator's"),
        ("--requeue", "a requeue rule"),
        ("--no-req", "--no-requeue is the operator's"),
        ("--priority=5", "the operator's to set"),
        ("--partition=a", "use spec.queue"),
        ("-H", "one long option"),
        ("--constraint=a\n#SBATCH --requeue", "on one line"),
        ("--constraint", "needs a value"),
        ("--constrant=a", "constraint"),
        ("-sH", "--hold is the operator's"),
        ("-sN2", "use spec.nodes"),
        ("--cluster=a", "--clusters is the operator's"),
        ("--mail=END", "one of --mail-type, --mail-user"),
        ("--contiguous=yes", "takes no value"),
        ("--constr", "needs a value"),
        ("--reboot", "add reboot to the backend's extraOptions"),
        ("--tasks-per-node=4", "launcher: none"),
        ("--mem-per-c=1G", "conflicts with resources.memory"),
        ("--ntasks=4", "launcher: none"),
        ("--mem-per-cpu=1G", "conflicts with resources.memory"),
    ],
)
def test_an_option_that_could_undo_ours_is_refused_by_name(option, words):
    refused = planned(slurm={"options": ["--exclusive", option]}, resources={"memory": "1Gi"})

    assert (refused.kind, refused.message.partition(":")[0]) == ("Invalid", "spec.slurm.options[1]")
    assert words in refused.message


def test_a_site_can_allow_its_own_options():
    assert planned({"extraOptions": ["container-image"]}, slurm={"options": ["--container-image=a"]}).summary


def test_a_sites_option_may_look_like_an_abbreviation():
    assert planned({"extraOptions": ["net", "gpu"]}, slurm={"options": ["--net", "--gpu=a"]}).summary


@pytest.mark.parametrize("name", ["tasks-per-node", "ntasks-per-n", "mem-per-c"])
def test_a_site_that_allows_an_alias_does_not_lift_the_checks_on_its_option(name):
    refused = planned({"extraOptions": [name]}, slurm={"options": [f"--{name}=2"]}, resources={"memory": "1Gi"})

    assert refused.message.startswith("spec.slurm.options[0]: ")


def test_an_alias_or_a_prefix_is_not_overridden_by_the_operators_own_options():
    slurm = {"launcher": "none", "options": ["--tasks-per-node=3", "--exclud=a"]}
    spec = JobSpec.model_validate({"command": ["true"], "slurm": slurm})
    request = Request(JobRef("team", "job", "uid"), spec, planned(slurm=slurm).resolved, 1, 1, 1, avoid_nodes=["b"])

    words = submit_script(request, Settings(local=True, directory="/jobs")).splitlines()[-1].split()

    assert [word for word in words if "tasks" in word] == ["--tasks-per-node=3"]
    assert "--exclude=a,b" in words


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"local": False}, "exactly one of ssh and local"),
        ({"ssh": LOGIN}, "exactly one of ssh and local"),
        ({"local": False, "ssh": {"host": "login", "user": "me"}}, "secret"),
        ({"extraOptions": ["req"]}, "as --requeue"),
        ({"directory": "/jobs/%j"}, "pattern"),
        ({"pollPeriod": "10ms"}, "1s or more"),
    ],
)
def test_bad_settings_are_explained(settings, words):
    with pytest.raises(UnreadableError, match=words):
        planned(settings)


def test_what_a_site_has_not_declared_is_unknown():
    assert "Gpus, which is Unknown" in planned(resources={"gpus": 1}).message
    assert "cannot say whether it can requeue" in planned(policy=requeue("preempted")).message
    assert planned({"site": {"gpus": True}}, resources={"gpus": 1}).resolved.resources.gpus == 1


@pytest.mark.parametrize(
    ("spec", "enforcer"),
    [
        ({"policy": requeue("preempted")}, "backend"),
        ({"policy": requeue("preempted", backoff="1m")}, "supervisor"),
        ({"policy": requeue("time-limit")}, "supervisor"),
        ({"policy": requeue("preempted"), "report": True}, "supervisor"),
    ],
)
def test_slurm_is_offered_only_the_rules_that_its_script_can_follow(spec, enforcer):
    made = planned({"site": {"requeue": True}}, **spec)

    assert made.rules[0].enforcer == enforcer
    assert ("new Slurm job" in made.summary[-1]) == (enforcer == "supervisor")


def test_a_field_that_slurm_cannot_use_is_refused_or_named_in_the_plan():
    assert "give path" in planned(checkpoint={"claimName": "a"}).message
    assert "spec.slurm.qos" in planned(priority="high").message
    assert planned(nodeSilentAfter="25s").message.startswith("spec.nodeSilentAfter: ")
    assert "image is not used" in planned(image="busybox").summary[-1]


@pytest.mark.parametrize(("option", "said"), [("--signal=USR1", True), ("--sig=B:TERM@9", True), ("--nice", False)])
def test_the_plan_says_what_an_end_after_the_warning_counts_as(option, said):
    last = planned(slurm={"options": [option]}).summary[-1]

    assert ("counts as time-limit" in last and "$DISPATCH_UNFINISHED" in last) == said
