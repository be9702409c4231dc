"""The models that come with the package."""

from pathlib import Path

SHIPPED = {
    "dual_cmfl": "for wholly generated faces (GANs, diffusion models)",
    "face_crop": "for swapped faces in photos and video, with or without a facemask",
}


def shipped_path(name: str) -> Path:
    return Path(__file__).with_name("weights") / f"{name}.pt"
