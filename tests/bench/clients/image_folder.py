"""image_folder.py fork|spawn ROOT: a digest of what PyTorch's loader yields."""

import hashlib
import sys

from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    images = datasets.ImageFolder(sys.argv[2], transforms.ToTensor())
    digest = hashlib.md5()
    for pixels, labels in DataLoader(
        images, 50, num_workers=2, multiprocessing_context=sys.argv[1]
    ):
        digest.update(pixels.numpy().tobytes() + labels.numpy().tobytes())
    print(len(images), digest.hexdigest())
