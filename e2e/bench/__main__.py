"""`make bench [ONLY=name]`."""

import sys

from bench import batches, bucket, crash, faults, large, node_loss, opening, scale

BENCHMARKS = {
    "throughput": opening.throughput,
    "unthrottled": opening.unthrottled,
    "latency": opening.latency,
    "node-loss": node_loss.node_loss,
    "crash": crash.crash,
    "faults": faults.faults,
    "scale": scale.scale,
    "fairness": scale.fairness,
    "planning": batches.planning,
    "short-tasks": batches.short_tasks,
    "large-specs": large.large_specs,
    "large-pods": large.large_pods,
    "inline-tasks": large.inline_tasks,
    "bucket": bucket.bucket,
}

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"there is no benchmark {unknown.pop()}; choose from {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n{name}", flush=True)
    BENCHMARKS[name]()
