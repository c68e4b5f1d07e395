from cli.convert_samples import convert, sample
from cli.plugin import stream


def main_of(job, role):
    return job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"][0]


def runtime(name, **container):
    pod = {"spec": {"containers": [{"name": "node", "image": "base:1"} | container]}}
    step = {"name": "node", "template": {"spec": {"template": pod}}}
    spec = {"mlPolicy": {"numNodes": 3, "torch": {}}, "template": {"spec": {"replicatedJobs": [step]}}}
    kind = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "ClusterTrainingRuntime"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def leaning_on_its_runtime():
    job = sample("trainjob.yaml")
    job["spec"]["trainer"] = {"command": ["torchrun", "pretrain.py"]}
    return job


def test_a_master_and_its_workers_become_ranks():
    spec = convert(sample("pytorchjob.yaml")).spec

    assert (spec["kubeflow"], spec["nodes"], spec["resources"]) == ({"kind": "PyTorchJob"}, 4, {"gpus": 2})
    assert spec["env"] == {"PET_NPROC_PER_NODE": "2"}
    assert spec["policy"]["rules"][0]["budget"] == 4


def test_a_master_that_runs_something_else_has_no_equivalent():
    job = sample("pytorchjob.yaml")
    main_of(job, "Master")["args"] = ["--lead"]

    result = convert(job)

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: spec.pytorchReplicaSpecs.Master.template.spec.containers[0].args" in result.notes


def test_a_master_that_only_asks_for_less_gets_the_workers_share_and_a_note():
    job = sample("pytorchjob.yaml")
    main_of(job, "Master")["resources"]["limits"]["nvidia.com/gpu"] = 1

    result = convert(job)

    assert result.spec["resources"] == {"gpus": 2}
    assert "nvidia.com/gpu: differs from the Worker's" in result.notes


def test_a_reference_to_the_rank_is_filled_in_in_the_pod():
    job = sample("pytorchjob.yaml")
    for role in ("Master", "Worker"):
        main_of(job, role)["args"] = ["--rank=$(RANK)"]

    assert convert(job).spec["command"] == ["sh", "-c", 'exec torchrun tune.py --rank="${RANK}"']


def test_exit_code_retries_only_the_codes_of_signals():
    job = sample("pytorchjob.yaml")
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["restartPolicy"] = "ExitCode"

    rules = convert(job).spec["policy"]["rules"]

    assert [code for rule in rules for code in rule["exitCodes"]] == list(range(128, 256))


def test_a_job_with_no_command_needs_its_entrypoint_named_only_if_it_is_elastic():
    job = sample("pytorchjob.yaml")
    for role in ("Master", "Worker"):
        main_of(job, role).update(command=None, args=["--fast"])
    assert convert(job).spec["args"] == ["--fast"]

    job["spec"]["elasticPolicy"] = {}
    result = convert(job)

    assert (result.code, result.text) == (1, "")
    assert "--entrypoint" in result.notes


def test_a_trainjob_with_only_args_gives_them_to_its_runtimes_command_or_else_to_the_image():
    job = sample("trainjob.yaml")
    job["spec"] |= {"runtimeRef": {"name": "ours"}, "trainer": {"args": ["--fast"]}}

    assert convert(stream(job, runtime("ours", command=["tune"]))).spec["command"] == ["tune", "--fast"]
    assert convert(stream(job, runtime("ours"))).spec["args"] == ["--fast"]


def test_an_elastic_job_keeps_its_rendezvous_at_a_fixed_size():
    job = sample("pytorchjob.yaml")
    job["spec"]["elasticPolicy"] = {"minReplicas": 1, "maxRestarts": 5}

    result = convert(job)

    assert result.spec["env"].items() >= {"PET_RDZV_BACKEND": "c10d", "PET_MAX_RESTARTS": "5"}.items()
    assert result.spec["setup"] == ['export PET_RDZV_ENDPOINT="$MASTER_ADDR:$MASTER_PORT"']
    assert "dropped: spec.elasticPolicy.minReplicas" in result.notes


def test_a_variable_in_the_rendezvous_gets_a_note():
    job = sample("pytorchjob.yaml")
    job["spec"]["elasticPolicy"] = {"rdzvId": "$(RUN)", "rdzvHost": "etcd"}

    result = convert(job)

    assert result.spec["env"]["PET_RDZV_ID"] == "$(RUN)"
    assert "changed: spec.elasticPolicy.rdzvId: " in result.notes
    assert "rdzvHost" not in result.notes


def test_a_train_jobs_patches_go_to_pod():
    spec = convert(sample("trainjob.yaml")).spec

    assert (spec["kubeflow"], spec["nodes"], spec["env"]) == ({"kind": "TrainJob"}, 4, {"PET_NPROC_PER_NODE": "2"})
    assert spec["pod"]["spec"]["nodeSelector"] == {"pool": "training"}
    assert spec["pod"]["spec"]["containers"][0]["volumeMounts"] == [{"name": "data", "mountPath": "/data"}]


def test_what_a_train_job_leaves_to_its_runtime_is_read_from_the_files_or_asked_for():
    alone = convert(leaning_on_its_runtime())
    spec = convert(stream(leaning_on_its_runtime(), runtime("torch-distributed"))).spec

    assert (alone.code, alone.text) == (1, "")
    assert "pass --image" in alone.notes
    assert (spec["image"], spec["nodes"], spec["kubeflow"]) == ("base:1", 3, {"kind": "TrainJob"})


def test_a_stock_runtime_that_the_site_has_added_to_is_kept():
    own = runtime("torch-distributed", env=[{"name": "NCCL_DEBUG", "value": "INFO"}])

    assert convert(stream(leaning_on_its_runtime(), own)).spec["kubeflow"]["runtime"] == "torch-distributed"


def test_an_initializer_has_no_equivalent():
    job = sample("trainjob.yaml")
    job["spec"]["initializer"] = {"dataset": {"storageUri": "s3://corpus"}}

    result = convert(job)

    assert (result.code, result.text) == (1, "")
    assert "no equivalent: spec.initializer" in result.notes
