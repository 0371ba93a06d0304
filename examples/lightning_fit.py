"""Trains a classifier with Lightning on CLASS/SAMPLE.npy files. It knows nothing of Stoker.

Start it with srun. Lightning takes its ranks from Slurm.
"""

import argparse
import os
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Arrays(Dataset):
    def __init__(self, folder):
        self.paths = sorted(folder.glob("*/*.npy"))
        self.classes = sorted({path.parent.name for path in self.paths})

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        return np.load(path).astype(np.float32).ravel(), self.classes.index(path.parent.name)


class Classifier(lightning.LightningModule):
    def __init__(self, features, classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, classes))

    def training_step(self, batch):
        samples, labels = batch
        loss = nn.functional.cross_entropy(self.layers(samples), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        self.print(f"epoch {self.current_epoch}: loss {self.trainer.callback_metrics['loss']:.4f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for checkpoints and logs")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    lightning.seed_everything(0)
    arrays = Arrays(options.data)
    trainer = lightning.Trainer(
        num_nodes=int(os.environ["SLURM_NNODES"]),
        devices=int(os.environ["SLURM_NTASKS_PER_NODE"]),
        strategy="ddp",
        max_epochs=options.epochs,
        default_root_dir=options.out,
        callbacks=[ModelCheckpoint(options.out, save_last=True)],
        enable_progress_bar=False,
    )
    model = Classifier(len(arrays[0][0]), len(arrays.classes))
    trainer.fit(model, DataLoader(arrays, 32, shuffle=True, num_workers=2), ckpt_path="last")


if __name__ == "__main__":
    main()
