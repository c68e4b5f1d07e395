"""sbatch scripts, and DPDispatcher submissions."""

import os
import subprocess

import pytest
import yaml

from cli.convert_samples import FOLDER, SCRIPT, convert, sample
from dispatch_operator.api import sbatch


def script(*options, body="./work"):
    return "\n".join(["#!/bin/sh", *(f"#SBATCH {option}" for option in options), body])


def test_directives_become_fields_and_the_rest_runs_once():
    manifest = convert(FOLDER / SCRIPT).manifest

    assert manifest["metadata"] == {"name": "fold-1"}
    assert manifest["spec"].pop("policy")["rules"][0]["causes"] == ["preempted", "node-lost"]
    assert manifest["spec"] == {
        "backend": "slurm",
        "slurm": {"launcher": "none", "account": "lab", "options": ["--constraint=a100|h100"]},
        "command": ["/bin/bash", "-c", 'module load cuda\nsrun ./fold "$HOME/café"\n'],
        "setup": ["true"],
        "nodes": 2,
        "resources": {"cpu": 8, "memory": "16Gi", "gpus": 2},
        "queue": "gpu",
        "timeLimit": "36h",
    }


@pytest.mark.parametrize(
    ("time", "limit"),
    [
        ("90", "1h30m"),
        ("10:30", "11m"),
        ("2:00:00", "2h"),
        ("1-0", "24h"),
        ("1-2:30", "26h30m"),
        ("0-0:1:5", "2m"),
        ("0:10", "1m"),
        ("2-", "48h"),
    ],
)
def test_each_form_of_time_is_read_as_sbatch_reads_it(time, limit):
    assert convert(script(f"-t {time}")).spec["timeLimit"] == limit


def test_a_layout_of_tasks_and_gpus_by_type_stay_options():
    spec = convert(script("-n 8 --ntasks-per-node=4 -c 2", "--gres=gpu:a100:2", "--exclusive", "--mem 500")).spec

    assert (spec["nodes"], spec["resources"]) == (2, {"memory": "500Mi"})
    assert spec["slurm"]["options"] == [
        "--ntasks=8",
        "--ntasks-per-node=4",
        "--cpus-per-task=2",
        "--gres=gpu:a100:2",
        "--exclusive",
    ]


@pytest.mark.parametrize("option", ["--comment=hi", "--wait", "--time=UNLIMITED", "--chdir=runs", "--export=TOKEN"])
def test_an_option_that_cannot_be_carried_is_named(option):
    result = convert(script(option))

    assert result.spec["slurm"] == {"launcher": "none"}
    assert f"dropped: line 2, {option.partition('=')[0]}: " in result.notes


@pytest.mark.parametrize("body", ["./work\n#SBATCH -N 4", "  #SBATCH -N 4\n./work", "# SBATCH -N 4\n./work"])
def test_a_directive_that_sbatch_would_ignore_is_ignored_with_a_note(body):
    result = convert(script(body=body))

    assert "nodes" not in result.spec
    assert "stays a comment" in result.notes


@pytest.mark.parametrize(
    "option", ["--time=soon", "--mem=1.5G", "-N", "--array=5-1", "-J 'open", "--nodes = 2", "-a 1%x"]
)
def test_a_directive_that_sbatch_would_refuse_is_named_by_its_line(option):
    result = convert(script(option))

    assert (result.code, result.text) == (2, "")
    assert "line 2" in result.notes


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        (["--tasks-per-node=3"], ["--ntasks-per-node=3"]),
        (["--constr a", "-sOx n1"], ["--constraint=a", "--oversubscribe", "--overcommit", "--exclude=n1"]),
        (["--mail-type=begin", "--mail-type=NONE", "--mail-type=end,begin"], ["--mail-type=begin,end"]),
        (["--signal=B:USR1@60", "--signal=TERM@30"], ["--signal=B:TERM@30"]),
        (["--switches=1@5", "--switches=2"], ["--switches=1@5", "--switches=2"]),
        (["-d afterok:1,singleton"], ["--dependency=afterok:1"]),
        (["--segm 2", "--oom-kill-step", "--extra=a"], ["--segment=2", "--oom-kill-step", "--extra=a"]),
        (["--cons=a", "--res=b"], ["--constraint=a", "--reservation=b"]),
        (["--mem=0"], ["--mem-per-cpu=0"]),
        (["--gpus=4 --gpus-per-task=1"], ["--cpus-per-task=1", "--gpus=4", "--gpus-per-task=1"]),
        (["-N 1-2 --sockets-per-node=2"], ["--sockets-per-node=2"]),
        (["--mail-user=a\\ b"], ["--mail-user=a b"]),
    ],
)
def test_options_are_passed_on_under_their_full_names_and_add_up_as_in_sbatch(options, passed):
    assert convert(script(*options)).spec["slurm"]["options"] == passed


@pytest.mark.parametrize(
    ("options", "nodes"),
    [
        ("-N 2-8", 2),
        ("-N 2-8 -n 12 --ntasks-per-node=3", 4),
        ("-N 8,2,4 -n 6 --ntasks-per-node=2", 4),
        ("-N 2-8:3 -w a[1-3]", 5),
        ("-N 4 -n 2", 2),
        ("-w r[1-2]n[01-03,7],login", 9),
        ("-w a2,a[1-3],a02", 4),
        ("--gpus=a100:16 --gpus-per-node=a100:8", 2),
    ],
)
def test_a_job_gets_the_fewest_nodes_that_sbatch_could_have_given_it(options, nodes):
    assert convert(script(options)).spec["nodes"] == nodes


@pytest.mark.parametrize(
    ("option", "kept", "fix"),
    [
        ("--container-image a:1", "--container-image=a:1", "extraOptions"),
        ("--ntask-per-node=2", "--ntask-per-node=2", "did you mean ntasks-per-node?"),
        ("--reb", "--reboot", "add reboot to the backend's extraOptions"),
    ],
)
def test_an_option_that_the_backend_must_allow_is_kept_and_the_manifest_is_refused(option, kept, fix):
    result = convert(script(option))

    assert result.code == 1
    assert yaml.safe_load(result.text)["spec"]["slurm"]["options"] == [kept]
    assert fix in result.notes.splitlines()[0]


@pytest.mark.parametrize(("name", "argument"), sbatch.ARGUMENTS.items())
def test_every_option_changes_the_manifest_or_gets_a_note(name, argument):
    result = convert(script(f"--{name}=2" if argument == "required" else f"--{name}"))

    before, after = (list(yaml.safe_load_all(one.text)) for one in (convert(script()), result))
    assert result.code in (0, 1)
    assert before != after or f"line 2, --{name}: " in result.notes or name == "ignore-pbs"


@pytest.mark.parametrize("option", ["-i in.txt", "--export-file=vars", "-F hosts", "-w ./hosts", "--uid=ana", "HetJob"])
def test_an_option_without_which_the_job_would_do_something_else_has_no_equivalent(option):
    result = convert(script(option))

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: line 2" in result.notes


@pytest.mark.parametrize("line", ["#PBS -l nodes=2", "#BSUB -n 2"])
def test_another_schedulers_directive_is_not_ignored_unless_sbatch_would_ignore_it(line):
    assert "no equivalent: line 2" in convert(script(body=f"{line}\n./work")).notes
    assert "nodes" not in convert(script("--ignore-pbs", body=f"{line}\n./work")).spec


def test_a_list_of_more_nodes_than_the_job_has_gets_a_note():
    assert "--nodelist: names 2 nodes for a job of 1" in convert(script("-n 1 -w a[1-2]")).notes


@pytest.mark.parametrize("hosts", ["a[1-999999]b[1-999999]", "a[1-999999999999]b[]", f"a[1-{'9' * 5000}]"], ids=len)
def test_a_list_of_too_many_nodes_is_refused(hosts):
    result = convert(script(f"-w {hosts}"))

    assert result.code == 2
    assert "--nodelist: must name at most 100,000 nodes" in result.notes


def test_a_script_keeps_its_control_characters():
    body = "echo '\x1b[31mred\x1b[0m\x0c'"

    result = convert(script(body=body))

    assert result.spec["command"][-1] == f"{body}\n"
    assert "\x1b" not in result.text


def test_the_later_of_requeue_and_no_requeue_wins():
    assert "policy" in convert(script("--no-requeue", "--requeue")).spec
    assert "policy" not in convert(script("--requeue", "--no-requeue")).spec


def test_exported_values_keep_their_commas_within_quotes_and_their_dollars():
    result = convert(script("""--export="ALL,'A=1,2',B=$HOME/x\""""))

    assert result.spec["env"] == {"A": "1,2", "B": "$HOME/x"}
    assert "the $ in B" in result.notes


def test_a_heterogeneous_job_has_no_equivalent():
    result = convert(script("-N 1", "hetjob", "-N 2"))

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: line 3" in result.notes


def test_a_script_that_is_never_requeued_gets_no_rule():
    assert "policy" not in convert(script("--no-requeue")).spec


@pytest.mark.parametrize(
    "source",
    [
        script("--requeue"),
        script(body="trap 'scontrol requeue $SLURM_JOB_ID; exit 0' USR1"),
        script(body="./work || /usr/bin/scontrol -Q requeue $SLURM_JOB_ID"),
    ],
)
def test_a_script_that_may_requeue_itself_gets_a_rule_that_slurm_enforces(source):
    result = convert(source)

    policy = result.spec["policy"]
    assert policy["rules"][1] == {"name": "requeued", "causes": ["requeued"], "action": "requeue", "budget": 100}
    assert policy["acceptUnverified"] == [{"rule": "requeued", "enforcer": "backend"}]
    assert "line 2" in next(note for note in result.notes.splitlines() if "scontrol requeue" in note)


def test_a_comment_about_requeueing_adds_no_rule():
    assert len(convert(script(body="# scontrol requeue 1\nscontrol show job # requeue")).spec["policy"]["rules"]) == 1


def test_an_array_that_requeues_itself_has_no_equivalent():
    result = convert(script("--array=0-3", body="scontrol requeue $SLURM_JOB_ID"))

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: line 3" in result.notes


def test_a_warning_signal_is_passed_on_with_a_note_on_how_to_resume():
    result = convert(script("--time=10", "--signal=B:TERM@60"))

    assert result.spec["slurm"]["options"] == ["--signal=B:TERM@60"]
    assert "changed: line 3, --signal: " in result.notes
    assert "{causes: [time-limit], action: resubmit" in result.notes


def test_an_array_becomes_a_sweep_whose_tasks_keep_their_index():
    spec = convert(script("--array=10-30:5%2", body="echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT")).spec

    env = {"PATH": os.environ["PATH"], "DISPATCH_TASK_INDEX": "3"} | spec["template"]["env"]
    assert (spec["sweep"]["count"], spec["maxActiveJobs"]) == (5, 2)
    assert subprocess.check_output(spec["sweep"]["command"], env=env, text=True) == "25 of 5\n"


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--mail-type=END,FAIL", "--mail-type: now sends mail for each task"),
        ("-d afterany:3,AfterCorr:12", "--dependency: aftercorr no longer pairs"),
        ("--dep=afterok:12", "--dependency: is checked as each task is submitted"),
        ("-b now+1hour", "--begin: is worked out anew"),
        ("--deadline=18:00", "--deadline: is worked out anew"),
    ],
)
def test_an_option_for_the_whole_array_gets_a_note_as_each_task_now_has_it(option, words):
    result = convert(script(option, "--array=1-5"))

    assert len(result.spec["template"]["slurm"]["options"]) == 1
    assert f"changed: line 2, {words}" in result.notes
    assert words not in convert(script(option)).notes


@pytest.mark.parametrize("option", ["--mail-type=end,array_tasks", "--mail-type=NONE", "--begin=2036-01-01T08:00"])
def test_an_option_that_means_the_same_for_each_task_gets_no_note(option):
    result = convert(script(option, "--array=1-5"))

    assert result.spec["template"]["slurm"]["options"] == [option]
    assert "line 2" not in result.notes


def test_a_list_of_indexes_becomes_a_matrix():
    assert convert(script("-a 7,1-3")).spec["sweep"]["matrix"] == {"SLURM_ARRAY_TASK_ID": [1, 2, 3, 7]}


def test_a_submission_keeps_its_groups_waves_and_resources():
    spec = convert(sample("submission.json")).spec

    template = spec["template"]
    assert (spec["groupSize"], spec["parallelDegree"], spec["gpuRoundRobin"], spec["taskRetries"]) == (2, 2, True, 3)
    assert (template["queue"], template["timeLimit"], template["resources"]) == ("gpu", "2h", {"gpus": 2})
    assert template["slurm"]["options"] == ["--ntasks-per-node=4", "--constraint=a100"]
    assert (template["workingDir"], template["setup"]) == ("/scratch/ana/relax", ["module load lammps/2024"])
    assert spec["tasks"][1] == {"command": ["bash", "-c", "lmp -i in.lmp"], "workingDir": "b"}


def test_a_task_still_writes_its_log_files_whatever_their_names(tmp_path):
    submission = sample("submission.json")
    submission["task_list"][0]["outlog"] = "it's $(a) log"

    subprocess.run(convert(submission).spec["tasks"][0]["command"], cwd=tmp_path, check=True)

    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"it's $(a) log": "one\n", "err": "two\n"}


@pytest.mark.parametrize("value", ["$HOME/out", "~/out", "`pwd`", "'a b'", "a\\ b"])
def test_a_variable_that_dpdispatchers_shell_would_have_changed_gets_a_note(value):
    submission = sample("submission.json")
    submission["resources"]["envs"] = {"OUT": value, "PLAIN": "/a:/b", "LISTED": ["/a", "$LISTED:/b"]}

    result = convert(submission)

    assert result.spec["template"]["env"]["OUT"] == value
    assert "changed: resources.envs.OUT: " in result.notes
    assert "dropped: resources.envs.LISTED[0]: " in result.notes
    assert "changed: resources.envs.LISTED[1]: " in result.notes
    assert "PLAIN" not in result.notes


def test_a_custom_flag_overrides_the_header_that_dpdispatcher_writes():
    submission = sample("submission.json")
    submission["resources"]["custom_flags"] = ["#SBATCH --tasks-per-node=2 --gres=gpu:4", "echo", "#SBATCH -C late"]

    result = convert(submission)

    assert result.spec["template"]["resources"] == {"gpus": 4}
    assert result.spec["template"]["slurm"]["options"] == ["--ntasks-per-node=2"]
    assert "dropped: resources.custom_flags[2]: " in result.notes


def test_another_scheduler_needs_an_image_or_a_backend():
    submission = sample("submission.json")
    submission["machine"]["batch_type"] = "PBS"

    bare, on_pods = convert(submission), convert(submission, "--image", "lammps:1")

    assert (bare.code, bare.text) == (1, "")
    assert "no equivalent: machine.batch_type" in bare.notes
    assert on_pods.spec["template"]["resources"] == {"gpus": 2, "cpu": 4}
    assert "dropped: resources.custom_flags[0]" in on_pods.notes


def test_tasks_that_span_nodes_have_no_equivalent():
    submission = sample("submission.json")
    submission["resources"]["number_node"] = 2

    assert "no equivalent: resources.number_node" in convert(submission).notes


def test_what_many_tasks_lose_is_said_once_and_no_password_is_shown():
    submission = sample("submission.json")
    submission["task_list"] *= 50
    submission["machine"]["remote_profile"] = {"password": "hunter2"}

    result = convert(submission)

    assert result.notes.count("forward_files") == result.notes.count("task_list[*].forward_files") == 1
    assert "hunter2" not in result.text + result.notes
