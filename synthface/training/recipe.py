"""Everything that decides what a training run produces. Imports no torch: `--help` reads it."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any


def _setting(default: Any, text: str, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices})


@dataclass(frozen=True)
class Recipe:
    """The defaults are paper 1's."""

    rgb: str = _setting("densenet161", "backbone of the RGB branch, or none")
    spectrum: str = _setting("densenet161", "backbone of the spectrum branch, or none")
    squash: bool = _setting(True, "put a sigmoid on each embedding, as paper 1's code does")
    loss: str = _setting("cmfl", "loss of a network with two branches", ("cmfl", "bce"))
    alpha: float = _setting(1.0, "weight of the CMFL terms")
    gamma: float = _setting(3.0, "focusing power of CMFL")
    lam: float = _setting(0.5, "share of CMFL in the loss")

    size: int = _setting(224, "width of a crop in pixels")
    view: str = _setting("face", "what a crop shows", ("face", "mask_crop", "mask_patch"))
    extent: float = _setting(2.7, "width of a crop in eye distances")
    augmentation: str = _setting(
        "flip", "random changes to both classes", ("none", "flip", "blur_jpeg", "web", "masked")
    )

    balance: str = _setting(
        "classes",
        "cut the classes to equal size, or draw real and synthetic pairs evenly across sources",
        ("classes", "sources"),
    )
    per_source: int = _setting(0, "most faces of a source and generator (0: all)")
    sources: tuple[str, ...] = _setting((), "sources to use (default: all)")
    exclude: tuple[str, ...] = _setting((), "sources and generators not to use")
    pairs: str = _setting(
        "none", "also train on fakes made from the real faces", ("none", "sd-vae", "self-blend")
    )
    pairs_per_source: int = _setting(600, "most real faces of a source to make fakes from")
    hold_out: tuple[str, ...] = _setting((), "sources not to train on, but to calibrate on")

    learn: str = _setting(
        "all", "heads freezes the branches, and starts the heads afresh", ("all", "heads")
    )
    epochs: int = _setting(25, "number of epochs")
    epoch_size: int = _setting(0, "faces in an epoch (0: as many as there are)")
    batch_size: int = _setting(128, "faces in a step, over all processes")
    optimizer: str = _setting(
        "adam", "muon is for a ViT's matrices, with adamw for the rest", ("adam", "adamw", "muon")
    )
    learning_rate: float = _setting(1e-4, "learning rate of pretrained layers")
    fresh_boost: float = _setting(1.0, "factor on the learning rate of all other layers")
    layer_decay: float = _setting(1.0, "factor on the learning rate for each earlier ViT block")
    token_dropout: float = _setting(0.0, "share of a ViT's patches that each step leaves out")
    weight_decay: float = _setting(1e-5, "weight decay")
    schedule: str = _setting(
        "constant", "cosine also warms up and clips gradients", ("constant", "cosine")
    )
    keep: str = _setting("best", "epoch to keep, by validation loss", ("best", "last"))
    mixed_precision: bool = _setting(True, "use 16-bit arithmetic where the hardware has it")
    seed: int = _setting(0, "seed of all random choices")

    false_alarms: float = _setting(0.005, "most real faces to call synthetic, as a share")
    min_eye_distance: float = _setting(0.0, "smaller faces are uncertain, in pixels")
    min_sharpness: float = _setting(0.0, "softer faces are uncertain")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, choices = getattr(self, setting.name), setting.metadata["choices"]
            if choices and value not in choices:
                raise ValueError(f"{setting.name} must be one of {choices}, got {value!r}")
            least = 1 if setting.name in ("epochs", "batch_size") else 0
            if setting.type in (int, float) and not value >= least:
                raise ValueError(f"{setting.name} must be at least {least}, got {value}")
        for name in "token_dropout", "false_alarms":
            if getattr(self, name) >= 1:
                raise ValueError(
                    f"{name} is a share and must be below 1, got {getattr(self, name)}"
                )

    @property
    def training_settings(self) -> dict[str, Any]:
        """All but the settings of verdicts, which may change without training again."""
        verdicts = "false_alarms", "min_eye_distance", "min_sharpness"
        return {name: value for name, value in asdict(self).items() if name not in verdicts}


_DUAL_CMFL = Recipe(
    rgb="dinov2_small_texture",
    spectrum="small_cnn",
    squash=False,
    augmentation="web",
    balance="sources",
    epochs=4,
    batch_size=32,
    optimizer="adamw",
    learning_rate=6e-5,
    fresh_boost=10,
    layer_decay=0.85,
    token_dropout=0.625,
    weight_decay=0.05,
    schedule="cosine",
    keep="last",
    min_eye_distance=16.0,
    min_sharpness=0.035,
)
RECIPES = {
    "dual_cmfl": _DUAL_CMFL,
    "face_crop": replace(
        _DUAL_CMFL,
        rgb="resnet18_3",
        spectrum="none",
        size=192,
        view="mask_crop",
        extent=2.2,
        augmentation="masked",
        learning_rate=1e-3,
        fresh_boost=1,
        token_dropout=0.0,
        false_alarms=0.002,
        min_sharpness=0.0,
    ),
    "paper1": Recipe(),
}
