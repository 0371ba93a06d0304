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


def train(data, out, rate=0.001, epochs=3):
    """Save the weights in the folder `out`, and return the last epoch's loss."""
    paths = sorted(Path(data).glob("*/*"))
    classes, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    weights, generator = np.zeros((len(classes), SIDE * SIDE * 3)), np.random.default_rng(0)
    Path(out).mkdir(parents=True, exist_ok=True)
    for epoch in range(epochs):
        losses = []
        for index in generator.permutation(len(paths)):
            pixels, label = load(paths[index]), labels[index]
            scores = weights @ pixels
            log_chances = scores - np.logaddexp.reduce(scores)
            losses.append(-log_chances[label])
            errors = np.exp(log_chances) - (np.arange(len(classes)) == label)
            weights -= rate * np.outer(errors, pixels)
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}", flush=True)
        np.save(Path(out, "weights.npy"), weights)
    return float(np.mean(losses))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the weights")
    parser.add_argument("--rate", type=float, default=0.001, help="the learning rate")
    parser.add_argument("--epochs", type=int, default=3)
    train(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
