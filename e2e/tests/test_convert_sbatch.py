"""`convert` against the real sbatch: the same options, and the same job in Slurm."""

# ruff: noqa: F811

import re
import shlex
import string
import subprocess

import pytest
import yaml

from cli.convert_samples import convert
from dispatch_adapters.slurm.sbatch.scripts import submit_script
from dispatch_adapters.slurm.settings import Settings
from dispatch_operator.api import sbatch as table
from dispatch_operator.api.backend import BackendSpec
from dispatch_operator.api.job import JobSpec
from dispatch_operator.backends import site_of
from dispatch_operator.core.plan.planner import plan
from dispatch_operator.core.port import JobRef, Request
from harness.jobs import Job, unique
from slurm.fixtures import hpc, site  # noqa: F401

# What the operator sets itself, and what differs between any two jobs.
NOT_COMPARED = re.compile(
    "JobId|JobName|Comment|Command|WorkDir|Std.*|Requeue|(Submit|Eligible|Accrue)Time|LastSchedEval|AllocNode:Sid"
)
SAME_JOB = [
    # Names, and ways to write a value.
    "--nodes=2 --tasks-per-node=3",
    "--tasks 3 --part closed --ti\\me 5 --cpus-per-t=2",
    "-sN2 -Oc 2 -pclosed",
    "-t\n#SBATCH 7",
    "-N 2\n#SBATCH--time=3\n#SLURM -c2\n\n  # note\n #SBATCH -c 9\n#sbatch -c 9\ntrue\n#SBATCH -c 9",
    "-t 5 # -t 6\n#SBATCH -c 2#3 -c 4\n#SBATCH --mem=1G '' --mem=2G\n#SBATCH -N 2 \\\n#SBATCH --",
    """--mail-type=END --mail-user='a b'"#c"\\#'d\\'e'""",
    "--nice --exclusive=user --propagate",
    "--nice=5 -N +2 -c +2",
    # Times and sizes.
    *(f"--time={time}" for time in ("0:10", "1:00", "10:30", "1:2:3", "1-", "1-2", "1-2:3", "0-0:0:1", "0:90")),
    *(f"-t 5 -t {time}" for time in ("0", "0:0", "-1", "unlimited", "INFINITE")),
    *(f"--mem={size}" for size in ("0", "1", "1025k", "3GB", "1t", "1500m")),
    "--time=10 --time-min=0:10 --mem-per-cpu=1500K --tmp=0",
    # Options that add up, or override each other.
    "--mail-type=begin\n#SBATCH --mail-type=end\n#SBATCH --mail-type=fail",
    "--mail-type=BEGIN --mail-type=NONE --mail-type=END,NONE --mail-type=time_limit_50,fail",
    "--exclusive -s",
    "-s --exclusive -s --exclusive",
    "-c 2 -c 3 -x slurm-1 -x slurm-2 -p main -p closed,spot",
    "-F /none -w slurm-2",
    "--switches=1@5 --switches=2",
    "--kill-on-invalid-dep=yes --kill-on-invalid-dep=no",
    "-C a --constraint=",
    # Nodes, tasks and cores.
    "-N 2 -n 1",
    "-N 2 -n 5 -c 2 --mincpus=8",
    "-c 2 --mincpus=8",
    "--mincpus=8",
    "-c 4 --exclusive",
    "-w slurm-[1-2]",
    "-w slurm-1,slurm-2 --ntasks-per-node=2",
    "-w slurm-1,slurm-[1-2]",
    "-m arbitrary -w slurm-1,slurm-1,slurm-2",
    "-n 4 --ntasks-per-node=2",
    "--sockets-per-node=2",
    "-w slurm-1 --sockets-per-node=2",
    "-B 2",
    "-N 2 --sockets-per-node=2",
    "-N 1 -B 2:1:1 -c 2",
    "-N 1 --cores-per-socket=1 --threads-per-core=1",
    "--ntasks-per-core=1 --ntasks-per-socket=2 -m cyclic",
    # Passed on as they are.
    "--contiguous --spread-job --use-min-nodes --wait-all-nodes=1 --hint=nomultithread --wckey=a --network=b",
    "-b 2036-01-01 --deadline=2036-02-01 -t 5 --acctg-freq=task=5 --profile=task --cpu-freq=high --mem-bind=local",
    "-A lab --delay-boot=1 --signal=B:USR1@30 --gres-flags=enforce-binding",
    "--help --usage --version --wrap=false -vQ --parsable --get-user-env",
]
REFUSED = [
    *("--no-such=1", "--no-such", "--Nodes=2", "-Z", "-sZ", "-time=5", "--n=2", "--mail=END", "--cpus=2", "-N=2"),
    *("--exclusive user", "--nice 5", "--contiguous=yes", "--nodes = 2", "-N 2 extra", "-- -N2", "-N", "-N 2 : -N 1"),
    *("-J 'open", "-J\n#SBATCH -N 2", "\N{EN DASH}N 2", "-N\N{NO-BREAK SPACE}2", "-N 1\n#SBATCHED"),
    *("--mail-type=END --mail-type=", "-a 1-5:0", "-a 3-1", "-a 1:2", "-a {1..3}", "-a 1-$N"),
    *("--time=", "-t 1h", "-t 1:2:3:4", "-t 1.5", "-t :5", "-t 1-2:", "--mem=", "--mem=1.5G", "--mem=5B", "--mem=1Gi"),
    *("-N 2-1", "-N two", "-N 2-", "--nodes=", "--partition=", "-c 0", "-n 0", "--ntasks-per-node=0", "-c 1.5"),
    *("--mem=1G --mem-per-cpu=1G", "-S 1 --thread-spec=1", "--ntasks-per-gpu=1 --ntasks-per-node=1"),
]


def script(directives, body="true"):
    return f"#!/bin/bash\n#SBATCH {directives}\n{body}\n"


def sbatch(site, *arguments, stdin=""):
    return subprocess.run(
        [site.sandbox.slurm_programs / "sbatch", *arguments], input=stdin, capture_output=True, text=True
    )


def held_job(site, arguments, text):
    """What Slurm says of the job, which is then cancelled."""
    submitted = sbatch(site, *arguments, stdin=text)
    assert submitted.returncode == 0, submitted.stderr
    slurm_id = submitted.stdout.strip()
    try:
        shown = site.run("scontrol", "--oneliner", "show", "job", slurm_id)
    finally:
        site.run("scancel", slurm_id)
    fields = dict(re.findall(r"(\S+?)=(.*?)(?= +\S+=|$)", shown.replace("(null)", "")))
    # The operator always names the number of nodes, and one task on each where sbatch would assume that.
    fields["NumNodes"] = fields["NumNodes"].partition("-")[0]
    fields["TRES"] = re.sub(",node=[0-9]+", "", fields["TRES"])
    if fields["NumTasks"] == fields["NumNodes"]:
        fields["NtasksPerN:B:S:C"] = re.sub("^1:", "0:", fields["NtasksPerN:B:S:C"])
    return {name: value for name, value in fields.items() if not NOT_COMPARED.fullmatch(name)}


def adapters_options(manifest):
    settings, spec = {"local": True, "directory": "/jobs"}, JobSpec.model_validate(manifest["spec"])
    made = plan(spec, site_of("slurm", BackendSpec(adapter="slurm", settings=settings), None))
    request = Request(JobRef("convert", unique("job"), "uid"), spec, made.resolved, 1, 1, 1_000_000)
    words = shlex.split(submit_script(request, Settings.model_validate(settings)).rpartition("\nslurm sbatch ")[2])
    return words[: words.index("job.sh")]


def real_names(site):
    """Every name starts with the empty prefix, so sbatch lists them all as the possibilities."""
    names = re.findall("'--([a-z-]+)'", sbatch(site, "--=").stderr)
    assert len(names) > 100
    return names


def real_reading(site, option):
    """The name that sbatch reads this as, and whether it takes a value. The script is empty, so no job is made."""
    if found := re.search("'?--? ?'?([-a-zA-Z]+)' requires an argument", sbatch(site, option).stderr):
        return found[1], "required"
    if found := re.search("'--([-a-z]+)' doesn't allow an argument", errors := sbatch(site, f"{option}=1").stderr):
        return found[1], "none"
    return None, "ambiguous" if "is ambiguous" in errors else "optional"


def test_the_table_has_every_option_of_sbatch_and_reads_its_shortest_prefix_alike(site):
    names = real_names(site)
    for name in names:
        prefixes = [name[:end] for end in range(1, len(name))]
        shared = [prefix for prefix in prefixes if sum(other.startswith(prefix) for other in names) > 1]
        shortest = [*prefixes, name][len(shared)]

        real_name, argument = real_reading(site, f"--{shortest}")

        # Later releases give --requeue a value.
        assert table.ARGUMENTS[table.full_name(name)] == ("optional" if name == "requeue" else argument), name
        assert table.full_name(shortest) == table.full_name(real_name or name), name
        if shared and shared[-1] not in names:
            assert real_reading(site, f"--{shared[-1]}") == (None, "ambiguous")
            with pytest.raises(table.OptionError, match="is ambiguous"):
                list(table.read(f"--{shared[-1]}"))


def test_the_table_has_every_letter_of_sbatch(site):
    described = dict(re.findall(r"^ +-(\w),? +--([-a-z]+)", sbatch(site, "--help").stdout, re.MULTILINE))
    errors = {letter: sbatch(site, f"-{letter}").stderr for letter in string.ascii_letters + string.digits}

    assert {letter for letter, text in errors.items() if "invalid option" not in text} == table.SHORT.keys()
    assert len(described) > 30
    assert described.items() <= table.SHORT.items()
    for letter, name in table.SHORT.items():
        assert ("requires an argument" in errors[letter]) == (table.ARGUMENTS[name] == "required"), letter


@pytest.mark.parametrize("directives", SAME_JOB)
def test_a_converted_script_asks_slurm_for_the_same_job(site, directives):
    text = script(directives)

    converted = held_job(site, adapters_options(convert(text).manifest), "#!/bin/sh\ntrue\n")

    assert converted == held_job(site, ["--hold", "--parsable"], text)


@pytest.mark.parametrize(
    "indexes", ["1-10:3", "01-03,2", "[1-4]%2", "[1-2],[5-6]", "1,,2,", "'1, 2'", "1-3%", "1-3%2,5"]
)
def test_a_converted_array_has_the_same_elements(site, indexes):
    text = script(f"--array={indexes}", "echo $SLURM_ARRAY_TASK_ID")
    spec = convert(text).spec
    slurm_id = sbatch(site, "--hold", "--parsable", stdin=text).stdout.strip()
    try:
        real = site.run("squeue", "--noheader", "--array", f"--jobs={slurm_id}", "--format=%K").split()
        throttle = re.search("ArrayTaskThrottle=([0-9]+)", site.run("scontrol", "show", "job", slurm_id))
    finally:
        site.run("scancel", slurm_id)

    sweep = spec["sweep"]
    converted = sweep.get("matrix", {}).get("SLURM_ARRAY_TASK_ID") or [
        int(subprocess.check_output(sweep["command"], env={"DISPATCH_TASK_INDEX": str(index)}))
        for index in range(sweep["count"])
    ]
    assert converted == sorted(map(int, real))
    assert spec["maxActiveJobs"] == (int(throttle[1]) if throttle else len(real))


@pytest.mark.parametrize("directives", REFUSED)
def test_a_script_that_sbatch_refuses_does_not_convert(site, directives):
    result = convert(script(directives))

    assert sbatch(site, "--test-only", stdin=script(directives)).returncode != 0
    assert result.code != 0
    assert "line " in result.notes


def test_converted_jobs_get_whole_minutes_all_their_tasks_and_a_note_on_what_no_shell_expands(hpc):
    def converted(source):
        result = convert(source, "--backend", hpc.name)
        assert result.code == 0, result.notes
        return yaml.safe_load(result.text) | {"metadata": {"name": unique("job")}}, result.notes

    def run(directives, body):
        return hpc.space.create(converted(script(f"-D {hpc.folder} {directives}", body))[0])

    mail = "\n#SBATCH ".join(f"--mail-type={kind}" for kind in ("begin", "end", "fail"))
    short = run(f"--time=0:10 {mail}", "sleep 20; scontrol show job $SLURM_JOB_ID >short.shown")
    wide = run("--nodes=2 --tasks-per-node=3", "srun hostname >wide.hosts")
    manifest, notes = converted(
        {
            "work_base": hpc.folder,
            "machine": {"batch_type": "Slurm", "context_type": "LazyLocalContext"},
            "resources": {"group_size": 1, "envs": {"OUT": "$HOME/out"}, "custom_flags": ["#SBATCH --tasks=2"]},
            "task_list": [{"command": 'echo "$OUT $SLURM_NTASKS"', "outlog": "task.log"}],
        }
    )
    batches = hpc.space.batches
    batch = Job(hpc.space, hpc.space.kube.call("POST", batches, manifest))
    batch.path = f"{batches}/{batch.name}"

    wide.ends("none")
    short.ends("none")
    assert batch.settles()["phase"] == "Succeeded"
    shown = (hpc.space.shared / "short.shown").read_text()
    assert {"TimeLimit=00:01:00", "MailType=BEGIN,END,FAIL"} <= set(shown.split())
    assert sorted((hpc.space.shared / "wide.hosts").read_text().split()) == ["slurm-1"] * 3 + ["slurm-2"] * 3
    assert (hpc.space.shared / "task.log").read_text() == "$HOME/out 2\n"
    assert "changed: resources.envs.OUT: " in notes
