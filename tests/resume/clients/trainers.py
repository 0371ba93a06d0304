"""trainers.py TRAINER FOLDER STEPS: three trainers, used as their manuals say, with no Stoker.

Each saves every 5 steps and keeps two. The checkpoints are large enough to be buffered.
With $HOLD_AT, the first run idles there until it is ended.
"""

import os
import shutil
import sys
import time
from pathlib import Path

import torch

folder, steps = Path(sys.argv[2]), int(sys.argv[3])
rows = torch.rand(400, 64, generator=torch.Generator().manual_seed(0))
seen = []


def on_step(done, is_ending=lambda: False):
    if not seen and os.environ["RANK"] == "0":
        print(f"\nstarted at {done}", flush=True)
    seen.append(done)
    if str(done) == os.environ.get("HOLD_AT") and "SLURM_RESTART_COUNT" not in os.environ:
        Path(f"running-{os.environ['SLURM_JOB_ID']}.{os.environ['RANK']}").touch()
        while not is_ending():
            time.sleep(0.1)


def hugging_face():
    # On several CPUs it would take "cpu:0", which torch.load refuses.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    import transformers
    from transformers.trainer_utils import get_last_checkpoint

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            on_step(state.global_step)

    shape = {"n_embd": 32, "n_layer": 1, "n_head": 2, "vocab_size": 40_000, "n_positions": 64}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))
    data = [{"input_ids": ids, "labels": ids} for ids in (rows * 999).long()]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        save_steps=5,
        save_total_limit=2,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Watch()])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder) if folder.exists() else None)


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(64, 20_000)

        def training_step(self, batch):
            on_step(self.global_step, lambda: self.trainer.received_sigterm)
            self.log("done", float(self.global_step))
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", "done", save_last=True, save_top_k=2, mode="max", every_n_train_steps=5
    )
    trainer = lightning.Trainer(
        num_nodes=2,
        devices=1,
        strategy="ddp",
        max_steps=steps,
        default_root_dir=folder,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(rows, 2), ckpt_path="last")


def distributed():
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    def saved():
        return sorted(
            (path.parent for path in folder.glob("*/.metadata")), key=lambda it: int(it.name)
        )

    dist.init_process_group("gloo")
    state = {f"rank-{dist.get_rank()}": torch.zeros(1_200_000), "step": 0}
    if saved():
        dcp.load(state, checkpoint_id=saved()[-1])
    while state["step"] < steps:
        on_step(state["step"])
        state[f"rank-{dist.get_rank()}"] += 1
        state["step"] += 1
        if state["step"] % 5 == 0:
            dcp.save(state, checkpoint_id=folder / str(state["step"]))
            for old in saved()[:-2] if dist.get_rank() == 0 else []:
                shutil.rmtree(old)
    assert state[f"rank-{dist.get_rank()}"].unique().tolist() == [steps]
    dist.destroy_process_group()


{it.__name__: it for it in (hugging_face, lightning, distributed)}[sys.argv[1]]()
