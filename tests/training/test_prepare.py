import os
import shutil
import sqlite3

import pytest
from helpers import faceless
from labelled import face, record, save, store_of, write_folders

from synthface.cli import main
from synthface.training import examine, prepare
from synthface.training.checks import check, drop_duplicates, shortcuts
from synthface.training.manifest import DataError, read_entries
from synthface.training.prepare import prepared
from synthface.training.store import Store


@pytest.fixture
def data(tmp_path):
    return write_folders(tmp_path / "data", 2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def searches(monkeypatch):
    """The pictures that were searched for a face."""
    seen, find = [], examine.find_faces
    monkeypatch.setattr(examine, "find_faces", lambda image: seen.append(image) or find(image))
    return seen


def contents(store, columns="synthetic, digest, split, landmarks, pixels"):
    sql = f"SELECT name, {columns} FROM pictures LEFT JOIN faces USING (id) ORDER BY name"
    return store.query(sql).fetchall()


def run(data, out, *flags):
    return main(["prepare", str(data), "--out", str(out), *flags])


def test_pictures_with_no_face_are_counted(data, out, capsys):
    save(data / "real/cup.png", faceless())
    assert run(data, out) == 0
    assert "1 of 3 real pictures with no face, such as real/cup.png" in capsys.readouterr().err
    assert Store(out).census()[0, "no face"] == 1


def test_changes_are_followed_and_nothing_is_searched_twice(
    data, out, searches, capsys, monkeypatch
):
    monkeypatch.setattr(prepare, "_VAL_SHARE", 1)  # So that no split depends on other pictures.
    prepared(data, out)
    changed = data / "real/00.png"
    before = changed.stat()
    save(changed, face(99))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (data / "synthetic/gan/01.png").rename(data / "real/moved.png")
    store = prepared(data, out)
    assert len(searches) == 5
    assert "1 changed, 1 dropped, 1 new, 2 unchanged" in capsys.readouterr().err
    assert contents(store) == contents(prepared(data, out.with_name("fresh")))


def test_a_change_is_noticed_without_the_cache_of_origins(data, out, searches, capsys):
    prepared(data, out)
    (out / "origins.sqlite").unlink()
    save(data / "real/00.png", face(99))
    prepared(data, out)
    assert "1 changed, 3 unchanged" in capsys.readouterr().err
    assert len(searches) == 5


def test_a_new_label_is_followed_and_ends_the_fakes_made_from_the_picture(data, out, capsys):
    rows = "path,label\nreal/00.png,real\nreal/01.png,{}\nsynthetic/gan/00.png,fake\n"
    (data / "manifest.csv").write_text(rows.format("real"))
    store = prepared(data, out)
    store.query("UPDATE pictures SET group_name = name WHERE NOT synthetic")
    parents = "real/00.png", "real/01.png"
    store.add(record(f"{name}#vae", "vae", split="pairs", group_name=name) for name in parents)
    (data / "manifest.csv").write_text(rows.format("fake"))
    assert contents(prepared(data, out), "synthetic") == [
        ("real/00.png", 0), ("real/00.png#vae", 1), ("real/01.png", 1), ("synthetic/gan/00.png", 1),
    ]  # fmt: skip
    assert "1 relabelled, 2 unchanged" in capsys.readouterr().err


def test_a_killed_run_is_refused_until_it_is_resumed(data, out, searches, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prepare, "_PICTURES_PER_COMMIT", 2)

        def interrupted(path, *rest):
            if path.parent.name == "gan":
                raise KeyboardInterrupt
            return examine.examine(path, *rest)

        patch.setattr(prepare, "examine", interrupted)
        prepared(data, out)
    with pytest.raises(DataError, match="only partly prepared"):
        prepared(out, out)
    prepared(data, out)
    assert len(contents(prepared(out, out))) == len(searches) == 4


def test_processes_store_what_one_thread_does(data, out):
    alone = prepare.prepare(read_entries(data), out, workers=1)
    assert contents(prepare.prepare(read_entries(data), out / "b", workers=2)) == contents(alone)


def test_unreadable_files_fail_the_run_unless_skipped(data, out, capsys):
    (data / "real/cut.png").write_bytes((data / "real/00.png").read_bytes()[:500])
    (data / "real/gone.png").symlink_to("nowhere")
    assert run(data, out) == 2
    errors = capsys.readouterr().err
    assert all(text in errors for text in ("cut.png", "gone.png", "2 of 6 files"))
    assert run(data, out, "--skip-unreadable") == 0
    assert len(contents(prepared(out, out))) == 4


def test_another_data_set_replaces_nothing_unasked(data, out, tmp_path, capsys):
    before = contents(prepared(data, out))
    other = tmp_path / "other"
    save(other / "real/00.png", face(50))
    assert run(other, out) == run(other, out, "--add") == 2
    errors = capsys.readouterr().err
    assert "holds 3 pictures that the data does not list" in errors
    assert "already prepared under the name real/00.png" in errors
    assert contents(Store(out)) == before
    (other / "real/00.png").rename(other / "real/more.png")
    assert run(other, out, "--add") == 0
    assert len(contents(Store(out))) == 5
    assert run(data, out, "--prune") == 0
    assert contents(Store(out)) == before


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,real,train,\n", "no synthetic pictures"),
        ("a,real,train,x\nb,fake,val,x\n", r"group x: a \(train\) and b \(val\)"),
        ("a,real,train,\na,real,test,\n", "a is listed twice, with a different split"),
        ("", "lists no pictures"),
    ],
)
def test_faulty_labels_stop_the_run_before_a_file_is_opened(tmp_path, out, rows, cause):
    (tmp_path / "manifest.csv").write_text("path,label,split,group\n" + rows)
    with pytest.raises(DataError, match=cause):
        prepared(tmp_path, out)


def test_the_same_pixels_in_two_splits_are_found_across_formats(data, out, capsys):
    (data / "val").mkdir()
    (data / "real").rename(data / "val/real")
    save(data / "train/real/copy.bmp", face(0))
    assert run(data, out) == 2
    assert "train/real/copy.bmp (train) and val/real/00.png (val)" in capsys.readouterr().err
    assert run(data, out, "--drop-duplicates") == 0
    assert "val/real/00.png" in Store(out) and "train/real/copy.bmp" not in Store(out)


def test_a_picture_with_both_labels_is_a_fault(out):
    twins = record("a", digest="same"), record("b", "gan", digest="same")
    store = store_of(out, [*twins, record("c"), record("d", "gan")])
    with pytest.raises(DataError, match=r"both labels .* a \(real\) and b \(synthetic\)"):
        check(store)
    assert drop_duplicates(store) == 2
    check(store)


def test_a_small_set_has_both_classes_in_val_and_train(data, out, monkeypatch, capsys):
    monkeypatch.setattr(prepare, "_VAL_SHARE", 0)
    for _ in range(2):
        splits = contents(prepared(data, out), "synthetic, split")
        assert {row[1:] for row in splits} == {(0, "train"), (0, "val"), (1, "train"), (1, "val")}
    assert "relabelled" not in capsys.readouterr().err


def test_data_with_no_val_split_gets_one_from_train_only(data, out):
    rows = [f"{n}.png,{('real', 'fake')[n % 2]},{'train' if n < 30 else 'test'}" for n in range(40)]
    for n in range(40):
        shutil.copy(data / ("real/00.png", "synthetic/gan/00.png")[n % 2], data / f"{n}.png")
    text = "path,label,split,group\n" + "".join(f"{row},g{n}\n" for n, row in enumerate(rows))
    (data / "manifest.csv").write_text(text)
    with pytest.raises(DataError, match="in two splits"):  # Copies keep this test quick.
        prepared(data, out)
    splits = dict(contents(Store(out), "split"))
    assert {splits[f"{n}.png"] for n in range(30)} == {"train", "val"}
    assert {splits[f"{n}.png"] for n in range(30, 40)} == {"test"}


@pytest.mark.parametrize(
    ("differs", "found"),
    [
        (lambda n, fake: {}, set()),
        (lambda n, fake: {"width": 100 + n, "jpeg_step": 1 + n % 7}, set()),
        (lambda n, fake: {"width": 250 + 6 * fake}, {"size"}),
        (lambda n, fake: {"width": 200 + 800 * fake + n}, {"size"}),
        (lambda n, fake: {"file_format": "WEBP" if fake else "PNG"}, {"file format"}),
        (lambda n, fake: {"jpeg_step": 5 + 20 * fake + n / 50}, {"JPEG quality"}),
    ],
)
def test_shortcuts_to_the_label_are_found(out, differs, found):
    records = (record(str(n), "gan" * (n % 3 == 0), **differs(n, n % 3 == 0)) for n in range(60))
    assert set(shortcuts(store_of(out, records))) == found


def test_settings_bind_a_folder_only_once_it_holds_pictures(data, out, capsys):
    assert run(data, out, "--task", "typo") == run(data, data) == 2
    assert run(data, out, "--quality", "90") == 0
    assert run(data, out) == 2
    assert "use a new folder" in capsys.readouterr().err


def test_a_store_of_another_version_or_a_damaged_one_is_refused(out):
    path = store_of(out, []).path
    sqlite3.connect(path).execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(DataError, match="format version 2"):
        Store(out)
    path.write_bytes(b"rubbish" * 100)
    with pytest.raises(DataError, match="not a database"):
        Store(out)
