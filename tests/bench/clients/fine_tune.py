"""fine_tune.py MODEL CHECKPOINT OUT [async]: resumes a GPT-2 with the Trainer, and saves three times.

Each Slurm task is a rank, and prints a checksum of its weights. With `async`, it saves by
`torch.distributed.checkpoint.async_save`. If MODEL does not exist, one rank makes it and CHECKPOINT.
"""

import json
import os
import sys
import zlib
from pathlib import Path

import torch
import transformers

LAST_STEP, SAVE_STEPS = 6, 2


class AsyncSaves(transformers.TrainerCallback):
    saving = None

    def on_train_begin(self, *_, **__):
        # The background thread needs collectives of its own.
        self.group = torch.distributed.new_group(backend="gloo")

    def on_step_end(self, options, state, control, model, optimizer, **_):
        from torch.distributed import checkpoint

        control.should_save = False
        if state.global_step % SAVE_STEPS == 0:
            self.on_train_end()
            self.saving = checkpoint.async_save(
                {"model": model.state_dict(), "optimizer": optimizer.state_dict()},
                checkpoint_id=f"{options.output_dir}/checkpoint-{state.global_step}",
                process_group=self.group,
            )

    def on_train_end(self, *_, **__):
        if self.saving:
            self.saving.result()


def train(model, out, last_step, resume=None, callbacks=()):
    tokens = torch.randint(8000, (64, 16), generator=torch.Generator().manual_seed(0))
    options = transformers.TrainingArguments(
        out,
        max_steps=last_step,
        save_steps=SAVE_STEPS,
        per_device_train_batch_size=1,
        lr_scheduler_type="constant",
        disable_tqdm=True,
        report_to=[],
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
    )
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    trainer = transformers.Trainer(model, options, train_dataset=rows, callbacks=list(callbacks))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume)


def main(folder, checkpoint, out, way=None):
    # The test cluster's nodes are n1, n2 and so on.
    os.environ.update(MASTER_ADDR="n1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="eth0")
    os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
    os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", ACCELERATE_TORCH_DEVICE="cpu")
    if not Path(folder).exists():
        torch.manual_seed(0)
        shape = {"vocab_size": 8000, "n_embd": 512, "n_layer": 4, "n_head": 8, "n_positions": 16}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**shape))
        model.save_pretrained(folder)
        train(model, out, last_step=1)
        return
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    train(model, out, LAST_STEP, checkpoint, [AsyncSaves()] if way else [])
    print(
        json.dumps({"checksum": sum(zlib.crc32(it.detach().numpy()) for it in model.parameters())})
    )


main(*sys.argv[1:])
