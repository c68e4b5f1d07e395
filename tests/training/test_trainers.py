"""Unedited scripts, interrupted in every place, end as they do with no interruption and no operator."""

from contextlib import ExitStack
from functools import cache
from itertools import count
from tempfile import TemporaryDirectory

import pytest

from runner.bucket_rig import minio  # noqa: F401
from training.rig import Training, fork_server

HF_BEST = {"eval_strategy": "steps", "eval_steps": 4, "load_best_model_at_end": True, "metric_for_best_model": "score"}
HF_EPOCHS = {"max_steps": -1, "num_train_epochs": 3, "per_device_train_batch_size": 10}
HF_BEST_EPOCH = HF_EPOCHS | HF_BEST | {"eval_strategy": "epoch", "save_strategy": "epoch"}
RANKED = {"monitor": "error", "save_top_k": 2, "save_last": True}
ACCUMULATING = ("accumulates", "sets up each epoch", "manual")
SCRIPTS = {
    "transformers": {
        "steps": {},
        "best model": {"best": 4, "arguments": HF_BEST | {"save_total_limit": 1}},
        "best epoch": {"best": 8, "arguments": HF_BEST_EPOCH},
        "early stop": {"best": 4, "patience": 2, "arguments": HF_BEST | {"max_steps": 40}},
        "never saves": {"arguments": {"save_strategy": "no", "gradient_accumulation_steps": 3}},
        "tied weights": {"tied": True, "arguments": {"save_strategy": "no", "max_steps": 3}},
        "own handler": {"arguments": {"enable_jit_checkpoint": True, "save_only_model": True}},
        "workers": {"arguments": {"dataloader_num_workers": 1, "max_steps": 4}},
        "two stages": {"stages": 2, "arguments": {"max_steps": 3}},
    },
    "lightning": {
        "epochs": {},
        "steps": {"saver": {"every_n_train_steps": 5}, "arguments": {"max_steps": 11}},
        "best model": {"best": 4, "saver": RANKED, "plateau": True},
        "one name": {"best": 6, "saver": RANKED | {"filename": "best"}, "arguments": {"val_check_interval": 2}},
        "keeps all": {"saver": {"save_top_k": -1, "save_last": "link"}, "arguments": {"limit_val_batches": 0}},
        "early stop": {"best": 4, "patience": 2, "arguments": {"max_epochs": 9}},
        "accumulates": {"samples": 28, "arguments": {"accumulate_grad_batches": 2}},
        "generator": {"generator": True, "arguments": {"reload_dataloaders_every_n_epochs": 1}},
        "sets up each epoch": {"accumulation": True, "copies": True},
        "manual": {"manual": True},
        "stream": {"stream": True, "async": True},
        "workers": {"workers": 1, "arguments": {"max_steps": 6}},
        "two stages": {"stages": 2, "saver": {"filename": "model"}, "arguments": {"max_steps": 3}},
    },
}


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield cache(lambda framework, injected: stack.enter_context(fork_server(framework, injected=injected)))


@pytest.fixture(params=SCRIPTS)
def framework(request):
    return request.param


@pytest.fixture
def training(servers, framework, tmp_path):
    numbers = count()

    def make(options, *, injected=True, **more):
        return Training(servers(framework, injected), framework, tmp_path / f"job-{next(numbers)}", options, **more)

    return make


@pytest.mark.parametrize(("framework", "script"), [(name, script) for name in SCRIPTS for script in SCRIPTS[name]])
def test_told_to_stop_at_every_step_it_repeats_none_and_ends_the_same(training, framework, script):
    options = SCRIPTS[framework][script]
    plain, job = training(options, injected=False).execute(), training(options)
    steps = [step for step in plain.steps if step % 100]

    for step in steps:
        ran = job.stopped_at(step).steps
        # With accumulation, Lightning shows the step before for the first batches.
        assert ran in ([step], [step - 1, step] if script in ACCUMULATING else [step])
    last = job.execute()

    assert last.steps == []
    assert last.final == plain.final != []
    assert training(options).execute().final == plain.final


@pytest.mark.parametrize("bucket", [False, True])
def test_two_nodes_agree_on_a_step_and_keep_the_best_model(training, framework, bucket, request):
    options = SCRIPTS[framework]["best model"] | {"samples": 32, "every_rank": True}
    if framework == "lightning":
        # One file that is replaced after a resume, and one that is not.
        options["saver"] = RANKED | {"save_top_k": 1, "filename": "best"}
    job = training(options, nodes=2, bucket=request.getfixturevalue("minio") if bucket else None)

    job.stopped_at(6, term_rank=1)
    crashed = job.execute(die_at=10)
    job.stopped_at(11)
    last = job.execute()

    assert (crashed.steps, last.steps) == ([7, 8, 9, 10], [12])
    assert last.final == training(options, nodes=2, injected=False).execute().final != []


def test_a_stopped_script_saves_no_final_model_and_its_folder_gets_no_checkpoint(training):
    job = training({})
    job.stopped_at(6)
    assert [file for file in (job.folder / "work-1").rglob("*") if not file.is_dir()] == []
    assert {marker.name for marker in (job.checkpoints / "pub").iterdir()} >= {"1-6"}


@pytest.mark.parametrize("step", [2, 12])
def test_a_superseded_execution_does_not_return_from_training(training, step):
    job = training({})
    ended = job.execute(supersede_at=step)
    assert (ended.codes, ended.steps[-1] <= step + 3) == ([1], True)
    assert "superseded" in ended.log
    assert [file for file in (job.folder / "work-1").rglob("*") if not file.is_dir()] == []


def test_the_plain_callback_does_the_same_and_nothing_outside_a_job(training):
    job, plain = training({"callback": True}, injected=False), training({}, injected=False).execute()
    job.stopped_at(5)
    resumed = job.execute()
    assert (resumed.steps[0], resumed.final) == (6, plain.final)
    outside = training({"callback": True}, injected=False, env={"DISPATCH_CHECKPOINT_DIR": ""})
    assert outside.execute().final == plain.final


def test_a_new_job_trains_on_from_one_that_finished(training):
    first = training({"arguments": {"max_steps": 8}})
    assert first.execute().final
    second = training({"arguments": {"max_steps": 10}}, env={"DISPATCH_CHECKPOINT_FROM": str(first.checkpoints)})
    assert second.execute().steps == [9, 10]


def test_a_training_that_leaves_out_a_node_is_refused(training, framework):
    alone = {"arguments": {"num_nodes": 1}} if framework == "lightning" else {}
    ended = training(alone, env={"PET_NNODES": "2", "DISPATCH_NODES": "2"}).execute()
    assert (ended.codes, ended.steps) == ([1], [])
    assert "the job has 2 nodes, but this training spans 1; start it with torchrun" in ended.log


@pytest.mark.parametrize("framework", ["transformers"])
def test_a_script_that_always_asks_to_resume_starts_the_first_time_too(training):
    job = training({"resume": True})
    assert job.stopped_at(2).steps == [1, 2]
    assert job.execute().steps[0] == 3


@pytest.mark.parametrize("framework", ["lightning"])
def test_ranks_that_could_not_be_told_to_stop_are_refused(training):
    ended = training({"arguments": {"strategy": "ddp_fork", "devices": 2}}).execute()
    assert (ended.codes, ended.steps) == ([1], [])
    assert "use strategy='ddp'" in ended.log


@pytest.mark.parametrize("framework", ["transformers"])
@pytest.mark.parametrize(("injected", "bucket"), [(False, False), (False, True), (True, False)])
def test_a_script_that_calls_the_helper_itself_ends_with_its_best_model(training, injected, bucket, request):
    options = SCRIPTS["transformers"]["best model"] | {"arguments": HF_BEST | {"max_steps": 20, "save_total_limit": 1}}
    place = {"injected": injected, "bucket": request.getfixturevalue("minio") if bucket else None}
    calm, disturbed = (training(options | {"own_helper": True}, **place) for _ in range(2))
    expected = training(options, injected=False).execute().final

    assert [disturbed.execute(die_at=step).steps[0] for step in (10, 14, 18)] == [1, 9, 13]

    assert calm.execute().final == disturbed.execute().final == expected
    assert expected[0].endswith("checkpoint-4")


@pytest.mark.parametrize("framework", ["transformers"])
@pytest.mark.parametrize("step", [101, 106])
def test_a_script_that_skips_finished_folds_does_not_resume_from_another_folds_checkpoint(training, step, tmp_path):
    def folds(name):
        return {"folds": True, "stages": 2, "output": f"{tmp_path}/{name}/fold-{{stage}}"}

    job = training(folds("disturbed"))
    job.execute(die_at=step)
    resumed = job.execute()

    assert resumed.steps[0] == {101: 101, 106: 105}[step]
    assert resumed.final == training(folds("plain"), injected=False).execute().final


def test_a_finished_training_is_not_repeated_for_a_new_date_or_a_restart_by_torchrun(training):
    job = training({})
    assert job.execute(output="run-2026-01-01_10-00").final
    assert job.execute(output="run-2026-01-02_11-30").steps == []
    job.epoch -= 1
    job.env["TORCHELASTIC_RESTART_COUNT"] = "1"
    assert job.execute(output="run-2026-01-02_11-31").steps == []


@pytest.mark.parametrize("framework", ["transformers"])
@pytest.mark.parametrize(("name", "value"), [("RERUN", "1"), ("FROM", "/other-job"), ("EARLIER", "other-job")])
def test_the_check_for_an_empty_output_folder_lets_a_rerun_through(training, tmp_path, name, value):
    job = training({"guard": True, "output": str(tmp_path / "output")})
    job.stopped_at(2)
    (tmp_path / "output/runs").mkdir()
    assert "not empty" in job.execute().log
    job.env[f"DISPATCH_CHECKPOINT_{name}"] = value
    assert job.execute().steps[0] == 3


@pytest.mark.parametrize("framework", ["lightning"])
def test_replacing_a_model_leaves_the_published_one_as_it_was(training):
    # From another file system, Lightning writes into the old file instead of renaming over it.
    with TemporaryDirectory(dir="/dev/shm") as elsewhere:
        job = training({"saver": {"filename": "best"}}, env={"DISPATCH_CHECKPOINT_KEEP": "3"})
        assert job.execute(temporary=elsewhere).final
    assert len({file.read_bytes() for file in job.checkpoints.glob("exec/a1/step-*/models/0/best.ckpt")}) == 3


@pytest.mark.parametrize("framework", ["lightning"])
def test_a_deleted_model_frees_its_pin_even_if_its_folder_stays(training):
    job = training({"saver": {"filename": "{epoch}/model"}})
    assert job.execute().final
    assert [marker.name for marker in (job.checkpoints / "pub").iterdir()] == ["1-12"]


@pytest.mark.parametrize("framework", ["lightning"])
def test_weight_averaging_survives_a_stop_and_a_rerun_after_its_end(training):
    job = training({"averaging": True})
    job.stopped_at(6)
    assert job.execute().final == job.execute().final == training(job.options, injected=False).execute().final
