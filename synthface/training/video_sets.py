"""The videos of four deepfake data sets as they are downloaded, each with its label and split."""

import hashlib
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from synthface.folders import walk
from synthface.training.manifest import SPLITS, DataError, Entry
from synthface.video import is_video

_HELD_OUT_SHARE = 0.1  # For each of val and test, where no official split says otherwise.
_FORENSICS_METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
_CELEB_TEST_LIST = "List_of_testing_videos.txt"


@dataclass(frozen=True)
class _Clip:
    path: Path
    generator: str  # Empty for a real video.
    # The videos or people that it is made from. The first is the one whose frames it keeps.
    origins: Sequence[str]


def find_videos(root: Path, compression: str = "c40") -> list[Entry]:
    """The videos of the data set at `root`, or of those in its folders. Empty if there is none.

    `compression` picks one of FaceForensics++'s versions.
    """
    if not root.is_dir():
        return []
    found = _data_set_at(root, root, compression)
    if found:
        return found
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir())
    return [entry for folder in folders for entry in _data_set_at(folder, root, compression)]


def _data_set_at(folder: Path, root: Path, compression: str) -> list[Entry]:
    if (folder / "manipulated_sequences").is_dir():
        source, (clips, splits) = "FaceForensics++", _face_forensics(folder, compression)
    elif (folder / "Celeb-synthesis").is_dir():
        source, (clips, splits) = "Celeb-DF", _celeb_df(folder)
    elif (folder / "RealVideo-RealAudio").is_dir():
        source, (clips, splits) = "FakeAVCeleb", _fake_av_celeb(folder)
    elif lists := _dfdc_lists(folder, root):
        source, (clips, splits) = "DFDC", _dfdc(lists)
    else:
        return []
    entries = [
        Entry(
            clip.path, clip.path.relative_to(root).as_posix(), bool(clip.generator), clip.generator,
            source, "swap", splits[clip.origins[0]], f"{source} {clip.origins[0]}",
        )
        for clip in clips
        if len({splits.get(origin) for origin in clip.origins}) == 1 and clip.origins[0] in splits
    ]  # fmt: skip
    if not entries:
        raise DataError(f"{folder} looks like {source}, but holds none of its videos")
    if left_out := len(clips) - len(entries):
        print(f"{source}: left out {left_out} videos that belong to no one split", file=sys.stderr)
    return entries


def _videos(folder: Path) -> Iterator[Path]:
    return filter(is_video, walk(folder) if folder.is_dir() else ())


def _draw(key: str) -> float:
    """A number in [0, 1) that depends on nothing but `key`."""
    return int.from_bytes(hashlib.sha1(key.encode()).digest()[:4], "big") / 2**32


def _by_hash(keys: Iterable[str], held_out: Sequence[str] = ("val", "test")) -> dict[str, str]:
    """Downloading more of a data set moves no video to another split."""
    places = {key: int(_draw(key) / _HELD_OUT_SHARE) for key in keys}
    return {key: held_out[at] if at < len(held_out) else "train" for key, at in places.items()}


def _official(path: Path) -> str:
    if not path.is_file():
        raise DataError(f"{path} is missing: the data set's official split comes from it")
    return path.read_text(encoding="utf-8-sig")


def _face_forensics(root: Path, compression: str) -> tuple[list[_Clip], dict[str, str]]:
    folders = {"": root / "original_sequences" / "youtube"}
    folders |= {method: root / "manipulated_sequences" / method for method in _FORENSICS_METHODS}
    if not (folders[""] / compression).is_dir():
        present = sorted(path.parent.name for path in folders[""].glob("*/videos"))
        raise DataError(
            f"{folders['']} has no {compression}: set --compression to one of {present}"
        )
    clips = [
        _Clip(path, method, path.stem.split("_"))
        for method, folder in folders.items()
        for path in _videos(folder / compression / "videos")
    ]
    splits: dict[str, str] = {}
    for split in SPLITS:
        path = root / "splits" / f"{split}.json"
        text = _official(path)
        try:
            splits |= {video: split for pair in json.loads(text) for video in pair}
        except (ValueError, TypeError) as error:
            raise DataError(f"{path} is not a JSON list of pairs of ids ({error})") from error
    return clips, splits


def _celeb_df(root: Path) -> tuple[list[_Clip], dict[str, str]]:
    """A fake named idA_idB_N is the real video idA_N with B's face.

    The official test list does not keep a fake and its source together, so the unlisted relatives
    of a test video are left out.
    """
    clips = [
        _Clip(path, generator, [re.sub(r"^(id\d+)_id\d+_", r"\1_", path.stem)])
        for folder, generator in (
            ("Celeb-real", ""), ("YouTube-real", ""), ("Celeb-synthesis", "Celeb-synthesis"),
        )
        for path in _videos(root / folder)
    ]  # fmt: skip
    listed = {root / word for word in _official(root / _CELEB_TEST_LIST).split()}
    tested = {clip.origins[0] for clip in clips if clip.path in listed}
    splits = _by_hash((clip.origins[0] for clip in clips), ["val"]) | dict.fromkeys(tested, "test")
    return [
        replace(clip, origins=["unlisted"])
        if clip.origins[0] in tested and clip.path not in listed
        else clip
        for clip in clips
    ], splits


def _fake_av_celeb(root: Path) -> tuple[list[_Clip], dict[str, str]]:
    """Split by the person whose video it is. Only the pictures count, not the sound."""
    clips = [
        _Clip(path, "FakeAVCeleb" if video == "Fake" else "", [path.parent.name])
        for video in ("Real", "Fake")
        for audio in ("Real", "Fake")
        for path in _videos(root / f"{video}Video-{audio}Audio")
    ]
    return clips, _by_hash(clip.origins[0] for clip in clips)


def _dfdc_lists(folder: Path, root: Path) -> list[Path]:
    """Below the root, each of DFDC's parts is found in its own turn."""
    patterns = ["metadata.json", *["*/metadata.json"] * (folder != root)]
    lists = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return [path for path in lists if any(path.parent.glob("*.mp4"))]


def _dfdc(lists: Iterable[Path]) -> tuple[list[_Clip], dict[str, str]]:
    clips = []
    for path in lists:
        try:
            for name, facts in json.loads(path.read_text(encoding="utf-8-sig")).items():
                generator = {"REAL": "", "FAKE": "DFDC"}[facts["label"]]
                origin = Path(facts["original"] if generator else name).stem
                clips.append(_Clip(path.parent / name, generator, [origin]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{path} is not DFDC's list of labels ({error!r})") from error
    return clips, _by_hash(clip.origins[0] for clip in clips)


def at_most(videos: Sequence[Entry], count: int) -> list[Entry]:
    """Keep `count` videos of each generator and split, and of its reals, from many groups."""
    turns: Counter[tuple[str, str]] = Counter()
    ranked = []
    for video in sorted(videos, key=lambda video: _draw(video.name)):
        turns[video.group, video.generator] += 1
        ranked.append((turns[video.group, video.generator], _draw(f"rank {video.group}"), video))
    taken: Counter[tuple[str, str, str]] = Counter()
    kept = []
    for *_, video in sorted(ranked, key=lambda item: item[:2]):
        taken[kind := (video.source, video.generator, video.split)] += 1
        if taken[kind] <= count:
            kept.append(video)
    return sorted(kept, key=lambda video: video.name)
