"""What the largest jobs and batches cost, next to ordinary ones."""

from bench.figures import compare
from bench.load import UNSCHEDULED, seconds_to_pods
from dispatch_operator.api.names import API_VERSION
from harness.stage import stage
from harness.waiting import until

TASKS = 10_000
JOBS = 20


def large_specs():
    def with_env(count):
        return {"containers": [{"name": "main", "env": [{"name": f"V{number}"} for number in range(count)]}]}

    for what, pod in {
        "19,000 env entries": with_env(19_000),
        "60,000 env entries": with_env(60_000),
        "400,000 empty tolerations": {"tolerations": [{}] * 400_000},
    }.items():
        with stage() as on:
            on.space.run(["true"], planOnly=True).reaches("Planned")
            cpu, memory = on.operator.cpu_seconds, on.operator.peak_megabytes
            manifest = on.space.manifest(["true"], planOnly=True)
            manifest["spec"]["pod"] = {"spec": pod}
            job = on.space.create(manifest)
            phase = until(lambda job=job: on.kube.get(job.path).get("status", {}).get("phase"), "a verdict", 900)
            cpu, memory = on.operator.cpu_seconds - cpu, on.operator.peak_megabytes - memory
            print(f"{what}: {phase}, for {cpu:.2f} s of the operator's CPU and {memory:.0f} MB more at its peak")


def large_pods(ranks=200):
    def peak_of_a_restart():
        on.operator.restart()
        # Only the watch tells it of a new job, and it has listed the pods by the time that it sees this one's end.
        on.space.run(["true"]).ends("none")
        return on.operator.peak_megabytes

    with stage() as on:
        idle = peak_of_a_restart()
        env = {f"V{number}": "x" * 100_000 for number in range(5)}
        on.space.run(["true"], nodes=ranks, env=env, pod_spec=UNSCHEDULED).until(
            lambda status: "openedAt" in status.get("executions", [{}])[0], "its opening", 900
        )
        print(f"Peak memory after a restart: {peak_of_a_restart():.0f} MB with {ranks} pods of 500 KB, else {idle:.0f}")


def inline_tasks():
    def opening(**tasks):
        spec = {"template": {"image": "busybox", "pod": {"spec": UNSCHEDULED}}, "groupSize": TASKS // JOBS} | tasks

        def apply(client, name):
            batch = {"apiVersion": API_VERSION, "kind": "DispatchBatch", "metadata": {"name": name}, "spec": spec}
            return client.send("POST", on.space.batches, batch)

        return lambda: seconds_to_pods(on.space, JOBS, apply, applied=1) / JOBS * 1000

    with stage() as on:
        inline = opening(tasks=[{"command": ["work", str(number)]} for number in range(TASKS)])
        swept = opening(sweep={"command": ["work"], "count": TASKS})
        compare(f"Opening one job of a batch of {TASKS:,} inline tasks", "ms", inline, "of a sweep", swept)
