import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from labelled import write_folders

from synthface.cli import main
from synthface.models.checkpoint import Checkpoint

# 10 training faces in batches of 3: the processes get 2 and 1, and of the last batch 1 and none.
# `small_cnn` has no batch norm, whose statistics would differ from process to process.
FLAGS = [
    "--backbone", "small_cnn", "--size", "32", "--epochs", "2", "--batch-size", "3",
    "--counts", "5", "2", "3", "--train-on", "a", "--models", "dual_cmfl", "--protocols", "II",
    "--no-mixed-precision", "--device", "cpu",
]  # fmt: skip


def logits(cell):
    _, *rows = csv.reader((cell / "scores.csv").read_text().splitlines())
    return {row[0]: torch.tensor([float(value) for value in row[3:]]) for row in rows}


def test_two_processes_train_and_score_as_one_does(tmp_path):
    data = write_folders(tmp_path / "data", 10, a=7, b=2)
    command = ["reproduce", "cross-modal", str(data), *FLAGS, "--out"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    torchrun += ["--local-addr", "127.0.0.1", "--nproc-per-node", "2", "-m", "synthface"]
    done = subprocess.run(
        [*torchrun, *command, str(tmp_path / "two")],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("II (no aug.)") == done.stderr.count("19 new") == 1
    # The same prepared faces: another number of threads can move a landmark by a hundredth.
    command[2] = str(tmp_path / "two" / "prepared")
    assert main([*command, str(tmp_path / "one")]) == 0

    cells = [tmp_path / run / "trained_on_a/II/dual_cmfl" for run in ("one", "two")]
    one, two = (Checkpoint.load(cell / "model.pt") for cell in cells)
    # A step moves a weight by about 1e-4.
    torch.testing.assert_close(
        two.network.state_dict(), one.network.state_dict(), rtol=0, atol=2e-5
    )
    assert two.provenance["history"] == [pytest.approx(e, 1e-4) for e in one.provenance["history"]]
    torch.testing.assert_close(*map(logits, cells), rtol=0, atol=1e-4)
