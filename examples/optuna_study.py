"""An Optuna study in which each trial is a job, and three run at a time.

pip install optuna
python examples/optuna_study.py [NAMESPACE]
"""

import sys

import optuna

from dispatch_operator import Client, JobFailedError, JobSpec, Policy, Rule

# Stands in for training: the loss is lowest at a rate of 0.1, and a rate over 0.5 diverges.
TRAIN = """
awk -v lr="$LR" 'BEGIN {
    if (lr > 0.5) { print "the loss is nan" > "/dev/stderr"; exit 3 }
    printf "{\\"loss\\": %f}", (lr - 0.1) * (lr - 0.1)
}' > "$DISPATCH_RESULT"
"""
POLICY = Policy(rules=[Rule(causes=["preempted", "node-lost"], action="resubmit", budget=3)])

client = Client(namespace=sys.argv[1] if len(sys.argv) > 1 else None)


def objective(trial: optuna.Trial) -> float:
    rate = trial.suggest_float("lr", 0.001, 1, log=True)
    spec = JobSpec(
        image="busybox", command=["sh", "-c", TRAIN], env={"LR": str(rate)}, policy=POLICY, ttl_after_finished="1h"
    )
    job = client.submit(spec)
    trial.set_user_attr("job", job.name)
    result = job.result()
    assert result is not None, f"{job.name} wrote no result"
    return float(result["loss"])


study = optuna.create_study(direction="minimize")
for known in (0.9, 0.1):
    study.enqueue_trial({"lr": known})
# A trial whose job fails is recorded as failed, and the study goes on.
study.optimize(objective, n_trials=4, n_jobs=3, catch=JobFailedError)

for trial in study.trials:
    print(trial.user_attrs["job"], trial.state.name, trial.params["lr"], trial.value)
print(f"best: lr={study.best_params['lr']} loss={study.best_value}")
