"""Which cluster tests mean something on which provider.

A name is a module, or `module::test`, in which `*` is any text.
A test that asks the sandbox for Slurm, PyTorch, S3, Kubeflow or Kueue needs no entry: the refusal leaves it out.
"""

from fnmatch import fnmatchcase

from dispatch_sandbox.sandbox import ROOT_NEEDED

# They put images in the sandbox's registry, or look into its machines.
NEED_NAMESPACES = (
    "test_chart",
    "test_entrypoint",
    "test_operator_in_a_pod",
    "test_sandbox",
    "test_demo::test_the_training_demo_*",
    "test_silent_nodes::test_an_api_server_outage_*",
)
# A module runs on plain processes only if it is listed, since its pods then act on the user's own machine.
RUN_ON_PROCESSES = (
    "test_admission",
    "test_batches",
    "test_checkpoint_use",
    "test_client",
    "test_connection",
    "test_dashboard",
    "test_deletion_race",
    "test_demo",
    "test_drill",
    "test_endings",
    "test_escalations",
    "test_full_cluster",
    "test_gitops",
    "test_installing",
    "test_kept_output",
    "test_later_release",
    "test_limits",
    "test_node_health",
    "test_node_loss",
    "test_orphans",
    "test_pace",
    "test_pipelines",
    "test_plan",
    "test_plugin",
    "test_plugin_following",
    "test_pods_conformance",
    "test_processes",
    "test_progress",
    "test_recovery",
    "test_refill",
    "test_replicas",
    "test_report",
    "test_restore",
    "test_results",
    "test_rights",
    "test_run",
    "test_silent_nodes",
    "test_submitting",
    "test_task_failures",
    "test_text",
    "test_trouble",
    "test_usage",
    "test_watches",
)
# Of those, these need a container's limits, network, image or pid 1, or a kubelet's own behaviour.
NEED_CONTAINERS = (
    "test_drill::test_memory_grows_*",
    "test_endings::test_e1_*",
    "test_endings::test_a_groups_other_tasks_*",
    "test_endings::test_e4_*",
    "test_endings::test_e6_*",
    "test_endings::test_e8_*",
    "test_endings::test_a_pod_that_the_kubelet_has_no_room_*",
    # An agent frees the pod's room so soon that the peer may get it before the operator looks.
    "test_full_cluster::test_v8_*",
    "test_gitops::test_an_example_that_has_run_*[policy]",
    "test_installing::test_an_example_succeeds[policy]",
    "test_node_loss::test_training_*",
    "test_plan::test_a_refused_job_runs_once_*",
    "test_progress::test_python_needs_no_shell_*",
    "test_recovery::test_memory_grows_*",
    "test_recovery::test_a_job_is_hung_*",
    "test_recovery::test_v6_*",
    "test_recovery::test_l9_*",
    "test_results::test_a_row_has_nothing_of_*",
    "test_silent_nodes::test_a_silent_node_is_lost_while_it_is_ready_*",
    "test_text::test_every_rank_knows_*",
)


def unmet(test_id, provider):
    """What the test needs and this provider lacks, if anything."""
    if provider != "namespaces" and is_listed(test_id, NEED_NAMESPACES):
        return ROOT_NEEDED
    if provider == "processes" and (is_listed(test_id, NEED_CONTAINERS) or not is_listed(test_id, RUN_ON_PROCESSES)):
        return "root on Debian or Ubuntu; for many, a Docker engine is enough"
    return None


def is_listed(test_id, names):
    path, _, test = test_id.partition("::")
    module = path.rpartition("/")[2].removesuffix(".py")
    return any(name == module or fnmatchcase(f"{module}::{test}", name.replace("[", "[[]")) for name in names)
