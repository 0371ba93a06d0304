"""Trains a linear classifier on CLASS/IMAGE files, in one process.

It needs only NumPy and Pillow, and knows nothing of Stoker.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 16


def load(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB").resize((SIDE, SIDE))).ravel() / 255 - 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the weights")
    parser.add_argument("--rate", type=float, default=0.001, help="the learning rate")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    paths = sorted(options.data.glob("*/*"))
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    weights, generator = np.zeros((len(classes), SIDE * SIDE * 3)), np.random.default_rng(0)
    options.out.mkdir(parents=True, exist_ok=True)
    for epoch in range(options.epochs):
        losses = []
        for index in generator.permutation(len(paths)):
            pixels, label = load(paths[index]), labels[index]
            scores = weights @ pixels
            log_chances = scores - np.logaddexp.reduce(scores)
            losses.append(-log_chances[label])
            errors = np.exp(log_chances) - (np.arange(len(classes)) == label)
            weights -= options.rate * np.outer(errors, pixels)
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}", flush=True)
        np.save(options.out / "weights.npy", weights)


if __name__ == "__main__":
    main()
