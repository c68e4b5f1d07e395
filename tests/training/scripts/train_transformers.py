"""A Transformers script that knows nothing of the operator. OPTIONS varies it."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
from pace import OPTIONS, after_step, digest
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments, set_seed


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))
        if OPTIONS.get("tied"):
            self.first = self.layers[0]

    def forward(self, x, labels):
        guess = self.layers(x).squeeze(1)
        return {"loss": (guess - labels).square().mean(), "logits": guess}


class Pace(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        after_step(stage * 100 + state.global_step, args.process_index)

    def on_save(self, args, state, control, **kwargs):
        if state.is_world_process_zero:
            Path(args.output_dir, f"checkpoint-{state.global_step}", "extra").touch()
            if OPTIONS.get("own_helper"):
                dispatch_checkpoint.publish(state.global_step, f"{args.output_dir}/checkpoint-{state.global_step}")


class Patient(EarlyStoppingCallback):
    def __init__(self):
        super().__init__(OPTIONS["patience"])


@dataclass
class Arguments(TrainingArguments):
    overwrite_output_dir: bool = False
    """Version 4 has it, for the check in its example scripts."""


set_seed(0)
data = [{"x": x, "labels": x.sum()} for x in torch.randn(40, 4)]
model, callbacks = Net(), [Pace()]
if OPTIONS.get("callback"):
    from dispatch_transformers import DispatchCallback

    callbacks.append(DispatchCallback())
if OPTIONS.get("own_helper"):
    import dispatch_checkpoint

    OPTIONS.update(output=os.environ["DISPATCH_CHECKPOINT_DIR"], resume=dispatch_checkpoint.resume())
if OPTIONS.get("patience"):
    callbacks.append(Patient())
settings = {"max_steps": 12, "save_steps": 4, "per_device_train_batch_size": 4, "learning_rate": 0.05}
settings |= {"use_cpu": True, "report_to": [], "disable_tqdm": True, "ddp_find_unused_parameters": False}
for stage in range(OPTIONS.get("stages", 1)):
    output = Path(OPTIONS.get("output", "output").format(stage=stage))
    if OPTIONS.get("folds"):
        if (output / "model.safetensors").exists():
            continue
        set_seed(stage)
        model = Net()
    args = Arguments(str(output), **settings | OPTIONS.get("arguments", {}))
    if OPTIONS.get("guard") and any(output.glob("*")) and not args.overwrite_output_dir:
        raise ValueError("the output folder is not empty")
    trainer = Trainer(
        model,
        args,
        train_dataset=data,
        eval_dataset=data[:4],
        compute_metrics=lambda _: {"score": -abs(trainer.state.global_step - OPTIONS.get("best", 0))},  # noqa: B023
        callbacks=callbacks,
    )
    try:
        trainer.train(resume_from_checkpoint=OPTIONS.get("resume"))
    finally:
        if not OPTIONS.get("tied"):
            trainer.save_model()
best = trainer.state.best_model_checkpoint
if trainer.is_world_process_zero() or OPTIONS.get("every_rank"):
    print(
        "FINAL", trainer.state.global_step, digest(model), best and Path(best).is_dir() and Path(best).name, flush=True
    )
