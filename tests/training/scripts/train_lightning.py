"""A Lightning script that knows nothing of the operator. OPTIONS varies it."""

import copy
import os
import tempfile
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.plugins.io import AsyncCheckpointIO
from pace import OPTIONS, after_step, digest
from torch.utils.data import DataLoader, IterableDataset, TensorDataset


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))
        self.automatic_optimization = not OPTIONS.get("manual")
        if OPTIONS.get("averaging"):
            self.layers.insert(1, torch.nn.BatchNorm1d(8))

    def training_step(self, batch, index):
        loss = (self.layers(batch[0]).squeeze(1) - batch[1]).square().mean()
        if OPTIONS.get("manual"):
            self.manual_backward(loss)
            if index % 2:
                self.optimizers().step()
                self.optimizers().zero_grad()
        return loss

    def on_train_epoch_start(self):
        if OPTIONS.get("copies"):
            copy.deepcopy(self.trainer.checkpoint_callback)

    def validation_step(self, batch, index):
        self.log("error", float(abs(self.global_step - OPTIONS.get("best", 0))), sync_dist=True)

    def on_train_batch_end(self, *_):
        after_step(stage * 100 + self.global_step, self.global_rank)

    def on_train_end(self):
        self.ended = True

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
        if OPTIONS.get("plateau"):
            schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
            return {"optimizer": optimizer, "lr_scheduler": schedule, "monitor": "error"}
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(*data.tensors, strict=True)


class Noisy(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.rand(4), y


tempfile.tempdir = OPTIONS.get("temporary")
lightning.seed_everything(0)
inputs = torch.randn(OPTIONS.get("samples", 16), 4)
data, model = Noisy(inputs, inputs.sum(1)), Net()
generator = torch.Generator().manual_seed(1) if OPTIONS.get("generator") else None
loader = DataLoader(data, 4, shuffle=True, num_workers=OPTIONS.get("workers", 0), generator=generator)
for stage in range(OPTIONS.get("stages", 1)):
    saver = ModelCheckpoint(OPTIONS.get("output", "output").format(stage=stage), **OPTIONS.get("saver", {}))
    callbacks = [saver, *([EarlyStopping("error", patience=OPTIONS["patience"])] if "patience" in OPTIONS else [])]
    if OPTIONS.get("averaging"):
        callbacks.append(StochasticWeightAveraging(0.01, swa_epoch_start=2, annealing_epochs=1, device=None))
    if OPTIONS.get("accumulation"):
        callbacks.append(GradientAccumulationScheduler({1: 2}))
    if OPTIONS.get("callback"):
        from dispatch_lightning import DispatchCallback

        callbacks.append(DispatchCallback())
    settings = {"accelerator": "cpu", "max_epochs": 3, "num_nodes": int(os.getenv("DISPATCH_NODES", "1"))}
    settings |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    plugins = [AsyncCheckpointIO()] if OPTIONS.get("async") else []
    trainer = lightning.Trainer(callbacks=callbacks, plugins=plugins, **settings | OPTIONS.get("arguments", {}))
    try:
        trainer.fit(model, DataLoader(Stream(), 4) if OPTIONS.get("stream") else loader, DataLoader(data, 16))
    finally:
        Path(f"{OPTIONS.get('output', 'output')}.final").touch()
if trainer.is_global_zero:
    best = Net.load_from_checkpoint(saver.best_model_path)
    kept = sorted(file.name for file in Path(saver.dirpath).rglob("*.ckpt"))
    where = Path(saver.best_model_path).parent.name
    print("FINAL", trainer.global_step, digest(model), digest(best), where, *kept, model.ended, flush=True)
