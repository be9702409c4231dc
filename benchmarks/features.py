"""Every feature's time, through Python and through the command, on a small and a large input.

    python benchmarks/features.py [--model dual_cmfl] [--only WORD]

A command's time includes starting Python and importing torch. In Python, the features that exist
only as commands are timed through `synthface.cli.main`.
"""

import argparse
import contextlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import av
import torch
from pictures import helpers, run_command, save_photo
from PIL import Image
from timing import duration, hardware, print_table

import synthface
from synthface import Detector
from synthface.cli import main as cli
from synthface.devices import fast_dtype
from synthface.training.learner import loss_of
from synthface.training.recipe import RECIPES

OUT = Path("out")


@dataclass
class Case:
    feature: str
    input: str
    python: Callable[[], object] | None = None
    command: str | None = None


def save_clip(path: str, size: tuple[int, int], seconds: int) -> None:
    picture = Image.open(save_photo(Path("frame.jpg"), size))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = size
        for index in range(25 * seconds):
            moved = picture.rotate(0, translate=(index % 25, 0))
            container.mux(stream.encode(av.VideoFrame.from_image(moved)))
        container.mux(stream.encode())


def operators() -> Iterator[Case]:
    for count in 1, 128:
        crops = torch.randint(0, 256, (count, 3, 224, 224), dtype=torch.uint8)
        yield Case("`spectrum`", f"{count}x3x224x224", partial(synthface.spectrum, crops))
    for count in 128, 2**20:
        a, b, joint = (torch.randn(count, requires_grad=True) for _ in range(3))
        loss = partial(synthface.cmfl_loss, a, b, torch.rand(count) > 0.5, joint)
        yield Case("`cmfl_loss` and backward", f"{count:,}", lambda loss=loss: loss().backward())


def pictures(detector: Detector, model: str) -> Iterator[Case]:
    photos = {"256x256": "small.jpg", "12 MP": "large.jpg"}
    hard = {"50 faces, 2 MP": "group.jpg", "no face, 4 MP": "faceless.jpg"}
    for name, file in (photos | hard).items():
        yield Case("`predict`", name, partial(detector.predict, file), f"predict {file} {model}")
    for name, file in ("1 face", "small.jpg"), ("50 faces, 3 maps", "group.jpg"):
        explain = partial(detector.explain, file, max_maps=3)
        yield Case("`explain`, `--report`", name, explain, f"predict {file} {model} --report out/r")
    for function in "mask_crop", "mask_patch", "wear_mask":
        for name, file in photos.items():
            yield Case(f"`{function}`", name, partial(getattr(synthface, function), file))
    for name, file in ("2 s, 360p", "small.mp4"), ("10 s, 1080p", "large.mp4"):
        call = partial(detector.predict_video, file)
        yield Case("`predict_video`", name, call, f"predict {file} {model}")


def folders(model: str) -> Iterator[Case]:
    commands = {
        "predict": f"{{}} {model}",
        "calibrate": f"{{}}/real {model} --false-alarms 0.25 --out out/site.pt",
        "evaluate": f"{{}} {model} --out out",
        "prepare": "{} --out out",
        "spectra": "{}/real {}/synthetic --out out/spectra.png",
    }
    for name, arguments in commands.items():
        for count in 10, 100:
            command = f"{name} {arguments}".replace("{}", f"set{count}")
            inputs = f"{count // 2 if name == 'calibrate' else count} photos, 512x512"
            yield Case(f"`{name}`", inputs, partial(cli, command.split()), command)


def training_steps(name: str) -> Iterator[Case]:
    checkpoint = Detector.load(name).checkpoint
    network, dtype = checkpoint.network.train(), fast_dtype(torch.device("cpu"))
    optimizer = torch.optim.AdamW(network.parameters(), 1e-6)

    def step(count: int) -> None:
        size = checkpoint.preprocessing.size
        crops = torch.randint(0, 256, (count, 3, size, size), dtype=torch.uint8)
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            logits = network(crops)
        loss_of(logits, torch.arange(count) % 2.0, RECIPES["dual_cmfl"]).backward()
        optimizer.step()

    for count in 2, 16:
        yield Case("A training step", f"{count} faces", partial(step, count))


def cases(name: str) -> Iterator[Case]:
    model = f"--model {name}"
    yield Case("`--help`", "", command="--help")
    yield Case("`info`", "", command="info")
    yield Case("`Detector.load`", "", partial(Detector.load, name))
    yield from operators()
    yield from pictures(Detector.load(name), model)
    yield from folders(model)
    yield from training_steps(name)
    yield Case("`export`", "", command=f"export {model} --out out/model.onnx")


def save_inputs() -> None:
    save_photo(Path("small.jpg"), (256, 256))
    save_photo(Path("large.jpg"), (4000, 3000))
    helpers.group(10, 5, 200).save("group.jpg")
    helpers.faceless(2000).save("faceless.jpg")
    save_clip("small.mp4", (640, 360), 2)
    save_clip("large.mp4", (1920, 1080), 10)
    for count in 10, 100:
        for index in range(count):
            label = "synthetic" if index % 2 else "real"
            save_photo(Path(f"set{count}", label, f"{index}.jpg"), (512, 512), index)


def best_time(call: Callable[[], object]) -> float:
    """The best of as many calls as start within a second."""
    times: list[float] = []
    while sum(times) < 1 and len(times) < 100:
        shutil.rmtree(OUT, ignore_errors=True)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
    return min(times)


def row(case: Case) -> list[str]:
    command = case.command and partial(run_command, *case.command.split())
    times = (duration(best_time(call)) if call else "" for call in (case.python, command))
    return [case.feature, case.input, *times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="dual_cmfl", help="a shipped name or an absolute path")
    parser.add_argument("--only", default="", help="only the features whose name holds this")
    args = parser.parse_args()
    print(hardware(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        save_inputs()
        chosen = (case for case in cases(args.model) if args.only in case.feature)
        print_table(["Feature", "Input", "Python", "Command"], map(row, chosen))


if __name__ == "__main__":
    main()
