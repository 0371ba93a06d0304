"""torch_job.py loop|fork|spawn|lightning|transformers OUT: a PyTorch training with known delays."""

import json
import sys
import time
from pathlib import Path

import delayed
import torch
from delayed import BATCH, BATCHES, EPOCHS
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __len__(self):
        return BATCH * BATCHES

    def __getitem__(self, number):
        time.sleep(delayed.BATCH_LOAD_S / BATCH)
        return {"x": torch.ones(8), "labels": torch.ones(1)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x, labels):
        time.sleep(delayed.STEP_S)
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


def loop(out, **options):
    model, loader = Model(), DataLoader(Samples(), BATCH, **options)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    print(next(iter(DataLoader(Samples(), BATCH)))["x"].shape, file=sys.stderr)
    time.sleep(delayed.STARTUP_S)
    delayed.began()
    for _ in range(EPOCHS):
        asked = time.time()
        for batch in loader:
            print(json.dumps({"wait_s": time.time() - asked}))
            model(**batch)["loss"].backward()
            optimizer.step()
            asked = time.time()
        print(json.dumps({"wait_s": time.time() - asked}))
        with delayed.saving():
            torch.save([model.state_dict(), delayed.SlowToPickle()], out / "model.pt")


def with_lightning(out):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def on_fit_start(self):
            time.sleep(delayed.STARTUP_S)
            delayed.began()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def on_save_checkpoint(self, checkpoint):
            checkpoint["extra"] = delayed.SlowToPickle()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=EPOCHS, default_root_dir=out, **quiet)
    trainer.fit(Module(), DataLoader(Samples(), BATCH))


def with_transformers(out):
    import transformers

    class Slow(transformers.TrainerCallback):
        def on_train_begin(self, *_, **__):
            time.sleep(delayed.STARTUP_S)
            delayed.began()

    class Optimizer(torch.optim.SGD):
        def state_dict(self):
            return {**super().state_dict(), "extra": delayed.SlowToPickle()}

    model = Model()
    settings = transformers.TrainingArguments(
        out, per_device_train_batch_size=BATCH, num_train_epochs=EPOCHS, save_strategy="epoch"
    )
    optimizers = Optimizer(model.parameters(), 0.01), None
    transformers.Trainer(
        model, settings, train_dataset=Samples(), optimizers=optimizers, callbacks=[Slow()]
    ).train()


if __name__ == "__main__":
    way, folder = sys.argv[1], Path(sys.argv[2])
    if way in ("fork", "spawn"):
        loop(folder, num_workers=2, multiprocessing_context=way, persistent_workers=way == "spawn")
    else:
        {"loop": loop, "lightning": with_lightning, "transformers": with_transformers}[way](folder)
