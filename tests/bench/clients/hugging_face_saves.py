"""hugging_face_saves.py FOLDER: trains a small GPT-2 with the Trainer, and keeps one checkpoint."""

import sys

import torch
import transformers

config = transformers.GPT2Config(vocab_size=8000, n_embd=256, n_layer=4, n_head=4, n_positions=16)
tokens = torch.randint(8000, (24, 16))
options = transformers.TrainingArguments(
    sys.argv[1], max_steps=3, save_steps=1, save_total_limit=1, report_to=[], use_cpu=True
)
transformers.Trainer(
    transformers.GPT2LMHeadModel(config),
    options,
    train_dataset=[{"input_ids": row, "labels": row} for row in tokens],
).train()
