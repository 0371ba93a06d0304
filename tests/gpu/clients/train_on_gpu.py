"""train_on_gpu.py IMAGES WEIGHTS OUT [--compile]: an ordinary training, which knows nothing of Stoker.

It loads safetensors straight to the GPU, reads through pinned memory and workers, and saves after each
epoch. It prints what must be the same from any source.
"""

import json
import sys
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file, save_file


def digest(tensors):
    return sum(int(it.contiguous().flatten().view(torch.uint8).sum()) for it in tensors)


def main(images, weights, out, *options):
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    model = torchvision.models.resnet18().cuda()
    model.load_state_dict(loaded := load_file(weights, device="cuda"))
    forward = torch.compile(model.fc) if "--compile" in options else model.fc
    body = torch.nn.Sequential(*list(model.children())[:-1], torch.nn.Flatten())
    dataset = torchvision.datasets.ImageFolder(images, torchvision.transforms.PILToTensor())
    loader = torch.utils.data.DataLoader(dataset, 50, True, num_workers=4, pin_memory=True)
    optimizer, pixels = torch.optim.SGD(model.parameters(), 0.01), []
    for epoch in range(2):
        for batch, labels in loader:
            assert batch.is_pinned()
            batch = batch.cuda(non_blocking=True)
            pixels.append(digest([batch]))
            loss = torch.nn.functional.cross_entropy(
                forward(body(batch / 255)).relu(), labels.cuda()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.save(model.state_dict(), Path(out, f"{epoch}.pt"))
        save_file(model.state_dict(), Path(out, f"{epoch}.safetensors"))
    trained = digest(model.state_dict().values())
    assert digest(torch.load(Path(out, "1.pt"), map_location="cuda", mmap=True).values()) == trained
    assert digest(load_file(Path(out, "1.safetensors"), device="cuda").values()) == trained
    print(json.dumps({"weights": digest(loaded.values()), "pixels": pixels, "trained": trained}))


if __name__ == "__main__":
    main(*sys.argv[1:])
