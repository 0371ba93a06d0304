"""Takes one training step of a small model with torch.compile. It knows nothing of Stoker."""

import time

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 1))
    compiled, began = torch.compile(model.to(device)), time.perf_counter()
    loss = compiled(torch.randn(32, 64, device=device)).square().mean()
    loss.backward()
    print(f"the first step took {time.perf_counter() - began:.1f} s, with loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
