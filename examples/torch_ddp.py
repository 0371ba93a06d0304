"""An ordinary PyTorch DDP training on CLASS/IMAGE files. It knows nothing of Stoker.

It needs RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, which a sweep, `stoker_launch`
and torchrun all set. docs/recipes.md runs it under Stoker, and examples/torch_ddp.yaml sweeps it.
"""

import argparse
import itertools
import os
import time
from pathlib import Path

import torch
import torchvision
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import transforms

REPORT_EVERY_S = 2


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the checkpoint")
    parser.add_argument("--batch", type=int, default=64, help="on each rank")
    parser.add_argument("--epochs", type=int, help="by default, it never ends")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--small", action="store_true", help="a tiny network, not ResNet-50")
    return parser.parse_args()


def join_ranks():
    if not torch.cuda.is_available():
        distributed.init_process_group("gloo")
        return torch.device("cpu")
    # Some sites show each rank only its own GPU.
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    distributed.init_process_group("nccl")
    return device


def make_model(classes, small):
    if not small:
        return torchvision.models.resnet50(num_classes=classes)
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(512, classes))


def main():
    options, device = parse_options(), join_ranks()
    torch.manual_seed(distributed.get_rank())
    crop = transforms.RandomResizedCrop(32 if options.small else 224)
    folder = options.data / "train" if (options.data / "train").is_dir() else options.data
    images = torchvision.datasets.ImageFolder(
        folder, transforms.Compose([crop, transforms.ToTensor()])
    )
    sampler = DistributedSampler(images)
    loader = DataLoader(
        images,
        options.batch,
        sampler=sampler,
        num_workers=options.workers,
        persistent_workers=options.workers > 0,
    )
    model = make_model(len(images.classes), options.small).to(device)
    model = nn.parallel.DistributedDataParallel(model)
    ranks, is_first = distributed.get_world_size(), distributed.get_rank() == 0
    optimizer = torch.optim.SGD(model.parameters(), 0.1 * ranks * options.batch / 256, momentum=0.9)
    samples, start, reported = 0, time.monotonic(), 0.0
    for epoch in itertools.islice(itertools.count(), options.epochs):
        sampler.set_epoch(epoch)
        for pixels, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pixels.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
            samples += ranks * len(labels)
            if is_first and (now := time.monotonic()) > reported + REPORT_EVERY_S:
                print(f"{samples} samples in {now - start:.3f} s, loss {loss.item():.3f}")
                reported = now
        if is_first:
            options.out.mkdir(parents=True, exist_ok=True)
            torch.save(model.module.state_dict(), options.out / "model.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
