import json
from collections import defaultdict

import pytest

from synthface.training.manifest import DataError
from synthface.training.video_sets import at_most, find_videos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def face_forensics(root):
    (root / "splits").mkdir(parents=True)
    pairs = {"train": ("000", "003"), "val": ("001", "870"), "test": ("002", "006")}
    for split, (a, b) in pairs.items():
        (root / "splits" / f"{split}.json").write_text(json.dumps([[a, b]]))
        for quality in "c23", "c40":
            touch(root / "original_sequences/youtube" / quality / "videos", f"{a}.mp4", f"{b}.mp4")
            for method in "Deepfakes", "Face2Face":
                folder = root / "manipulated_sequences" / method / quality / "videos"
                touch(folder, f"{a}_{b}.mp4", f"{b}_{a}.mp4", f"._{a}_{b}.mp4")


def celeb_df(root):
    for n in range(40):
        touch(root, f"Celeb-real/id{n}_0000.mp4", f"YouTube-real/{n:05}.mp4")
        touch(root, *(f"Celeb-synthesis/id{n}_id{other}_0000.mp4" for other in (50, 51)))
    listed = "1 YouTube-real/00007.mp4\r\n1 Celeb-real/id1_0000.mp4\r\n"
    listed += "0 Celeb-synthesis/id2_id50_0000.mp4\r\n"
    (root / "List_of_testing_videos.txt").write_text(listed)


def fake_av_celeb(root):
    for video in "Real", "Fake":
        for audio in "Real", "Fake":
            folder = root / f"{video}Video-{audio}Audio" / "Asian (East)" / "men"
            touch(folder, *(f"id{n:05}/00001.mp4" for n in range(40)))


def dfdc(root):
    for part in range(2):
        labels = {f"r{part}{n}.mp4": {"label": "REAL"} for n in range(20)}
        labels |= {
            f"f{part}{n}.mp4": {"label": "FAKE", "original": f"r{1 - part}{n % 20}.mp4"}
            for n in range(60)
        }
        touch(root / f"dfdc_train_part_{part}", *labels)
        (root / f"dfdc_train_part_{part}" / "metadata.json").write_text(json.dumps(labels))


LAYOUTS = {"FaceForensics++": face_forensics, "Celeb-DF": celeb_df}
LAYOUTS |= {"FakeAVCeleb": fake_av_celeb, "DFDC": dfdc}


@pytest.mark.parametrize("source", LAYOUTS)
def test_a_data_set_is_read_alone_or_in_a_folder_and_no_group_spans_splits(tmp_path, source):
    LAYOUTS[source](tmp_path / "set")
    videos = find_videos(tmp_path / "set")
    assert {video.source for video in videos} == {source}
    assert len({(video.split, video.synthetic) for video in videos}) == 6
    splits = defaultdict(set)
    for video in videos:
        splits[video.group].add(video.split)
    assert {len(names) for names in splits.values()} == {1}
    nested = find_videos(tmp_path)
    assert [(v.path, v.split) for v in nested] == [(v.path, v.split) for v in videos]


def test_face_forensics_follows_its_split_files(tmp_path):
    face_forensics(tmp_path)
    touch(tmp_path, "manipulated_sequences/Deepfakes/c23/videos/000_002.mp4")
    videos = find_videos(tmp_path, "c23")
    assert len(videos) == 18
    assert all("/c23/" in video.name for video in videos)
    tested = {(video.path.stem, video.generator) for video in videos if video.split == "test"}
    fakes = {(s, m) for s in ("002_006", "006_002") for m in ("Deepfakes", "Face2Face")}
    assert tested == {("002", ""), ("006", ""), *fakes}
    with pytest.raises(DataError, match=r"no raw.*c23"):
        find_videos(tmp_path, "raw")
    (tmp_path / "splits" / "val.json").unlink()
    with pytest.raises(DataError, match=r"val\.json is missing"):
        find_videos(tmp_path)


def test_celeb_df_tests_on_its_list_and_never_trains_on_a_relative_of_it(tmp_path):
    celeb_df(tmp_path)
    videos = {video.path.stem: video for video in find_videos(tmp_path)}
    tested = {stem: video.synthetic for stem, video in videos.items() if video.split == "test"}
    assert tested == {"00007": False, "id1_0000": False, "id2_id50_0000": True}
    assert not {"id1_id50_0000", "id2_0000", "id2_id51_0000"} & videos.keys()
    assert videos["id3_id50_0000"].group == videos["id3_0000"].group


def test_fake_sound_does_not_make_a_video_fake(tmp_path):
    fake_av_celeb(tmp_path)
    labels = {video.name.split("/")[0]: video.synthetic for video in find_videos(tmp_path)}
    assert labels == {
        "RealVideo-RealAudio": False,
        "RealVideo-FakeAudio": False,
        "FakeVideo-RealAudio": True,
        "FakeVideo-FakeAudio": True,
    }


def test_dfdc_keeps_a_fake_with_its_original_from_another_part(tmp_path):
    dfdc(tmp_path)
    videos = {video.path.stem: video for video in find_videos(tmp_path)}
    assert videos["f025"].group == videos["r15"].group
    (tmp_path / "dfdc_train_part_0" / "metadata.json").write_text('{"a.mp4": {}}')
    with pytest.raises(DataError, match=r"metadata\.json is not"):
        find_videos(tmp_path)


def test_a_cap_keeps_fakes_of_many_videos_with_their_originals(tmp_path):
    dfdc(tmp_path)
    kept = [video for video in at_most(find_videos(tmp_path), 10) if video.split == "train"]
    real, fake = ({v.group for v in kept if v.synthetic == label} for label in (False, True))
    assert (len(kept), len(fake)) == (20, 10)
    assert real == fake


def test_picture_folders_are_no_video_set(tmp_path):
    touch(tmp_path, "real/a.jpg", "real/metadata.json", "synthetic/b.jpg")
    assert find_videos(tmp_path) == []
