"""Training throughput against the way that paper 1's authors train the same network.

    python benchmarks/training.py [--backbone densenet161] [--batch-size 128] [--steps 32]

Their way: float32, and each crop's NumPy spectrum computed in the loader. Ours: uint8 crops go to
the device, where the spectrum is computed, with mixed precision and channels-last. Both read the
same crops from memory through the same number of workers.
"""

import argparse
import os
import time
from collections.abc import Callable

import numpy as np
import torch
from skimage import data
from spectrum import numpy_spectrum
from timing import hardware, print_table
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from synthface.devices import resolve_device
from synthface.training.learner import Learner, loss_of
from synthface.training.loop import new_model
from synthface.training.recipe import Recipe

WARM_UP_STEPS = 3


class Crops(Dataset):
    def __init__(self, count: int, with_spectrum: bool) -> None:
        self.count, self.with_spectrum, self.picture = count, with_spectrum, data.astronaut()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        crop = self.picture[index % 256 :, index // 256 % 256 :][:224, :224].copy()
        label = np.float32(index % 2)
        if not self.with_spectrum:
            return label, crop
        planes = np.ascontiguousarray(crop.transpose(2, 0, 1))
        return label, planes / np.float32(255), numpy_spectrum(planes).astype(np.float32)


def their_step(recipe: Recipe, device: torch.device) -> Callable[..., Tensor]:
    network = new_model(recipe, ["none"]).network.to(device).train()
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, weight_decay=1e-5)

    def step(labels: Tensor, rgb: Tensor, spectra: Tensor) -> Tensor:
        inputs = {"rgb": network.branch_input("rgb", rgb), "spectrum": spectra}
        embeddings = {name: network.branches[name](x).sigmoid() for name, x in inputs.items()}
        embeddings["joint"] = torch.cat(list(embeddings.values()), 1)
        logits = {name: network.heads[name](x)[:, 0] for name, x in embeddings.items()}
        loss = loss_of(logits, labels, recipe) / len(labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def our_step(recipe: Recipe, device: torch.device) -> Callable[..., Tensor]:
    learner = Learner(new_model(recipe, ["none"]), recipe, device)
    return lambda labels, crops: learner.step(crops.permute(0, 3, 1, 2), labels, 1 / len(labels), 0)


def images_per_second(
    step: Callable[..., Tensor], loader: DataLoader, device: torch.device
) -> float:
    for index, batch in enumerate(loader, 1):
        loss = step(*(part.to(device, non_blocking=True) for part in batch))
        if index in (WARM_UP_STEPS, len(loader)):
            loss.item()  # Waits for the device.
            if index == WARM_UP_STEPS:
                start = time.perf_counter()
            end = time.perf_counter()
    return (len(loader) - WARM_UP_STEPS) * loader.batch_size / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="densenet161")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--device")
    args = parser.parse_args()
    device, recipe = resolve_device(args.device), Recipe(args.backbone, args.backbone)
    on_gpu = device.type == "cuda"
    rates = {}
    for name, make_step in ("The authors' way", their_step), ("synthface", our_step):
        crops = Crops((WARM_UP_STEPS + args.steps) * args.batch_size, make_step is their_step)
        workers = min(8, os.cpu_count() or 1) if on_gpu else 0
        loader = DataLoader(crops, args.batch_size, num_workers=workers, pin_memory=on_gpu)
        rates[name] = images_per_second(make_step(recipe, device), loader, device)
    print(f"Dual {args.backbone}, batch {args.batch_size}, {workers} workers; {hardware(device)}\n")
    print_table(
        ["Training", "Images/s", "Ratio"],
        (
            [name, f"{rate:.0f}", f"{rate / next(iter(rates.values())):.2f}x"]
            for name, rate in rates.items()
        ),
    )


if __name__ == "__main__":
    main()
