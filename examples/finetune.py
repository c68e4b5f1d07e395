"""An ordinary Transformers script, with not a line about checkpoints or recovery. It trains a tiny GPT-2 to count."""

import hashlib
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


def collate(rows):
    time.sleep(0.25)  # So that there is time to disturb it.
    tokens = torch.stack([row["input_ids"] for row in rows])
    return {"input_ids": tokens, "labels": tokens}


set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2))
data = [{"input_ids": (start + torch.arange(16) * stride) % 64} for start in range(64) for stride in (1, 2, 3)]
arguments = TrainingArguments(
    "/tmp/model", max_steps=240, save_steps=10, logging_steps=40, learning_rate=0.01, use_cpu=True, disable_tqdm=True
)
trainer = Trainer(model, arguments, train_dataset=data, data_collator=collate)
trainer.train()
trainer.save_model()
weights = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
print("weights", hashlib.sha256(weights).hexdigest()[:16])
