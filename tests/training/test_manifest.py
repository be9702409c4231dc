import csv
import io
import os
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthface.training.manifest import DataError, matching, read_entries

CLEAN = "path,label,generator,split\nr/é.png,real,,train\nf/b.png,synthetic,gan,val\n"
EXPECTED = [("r/é.png", False, "", "train"), ("f/b.png", True, "gan", "val")]


def read(folder, text, name="manifest.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return list(read_entries(folder / name))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Faces, May\n\n" + CLEAN.replace("\n", ",,\n,,,\n"),
        CLEAN.replace("path,label", '"File name",LABEL').replace("synthetic", "Fake"),
        CLEAN.replace("r/", ".\\r\\").replace("val", "Validation").replace(",,", ",NA,"),
        CLEAN + "path,label,generator,split\n",
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    entries = read(tmp_path, text)
    assert [(e.name, e.synthetic, e.generator, e.split) for e in entries] == EXPECTED
    assert entries[0].path == tmp_path / "r" / "é.png"


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text("ab,;\"'\n|é ", max_size=8), st.sampled_from(",;\t"), st.permutations(range(3)))
def test_any_name_survives_any_dialect(tmp_path_factory, middle, delimiter, order):
    name, text = f"x{middle}.png", io.StringIO()
    rows = ("path", "label", "group"), (name, "real", "007")
    csv.writer(text, delimiter=delimiter).writerows([row[i] for i in order] for row in rows)
    (entry,) = read(tmp_path_factory.getbasetemp(), text.getvalue())
    assert (entry.name, entry.group) == (name, "007")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na.png,1\n", "line 2: .* which of 0 and 1"),
        ("path,label\n\na.png,\n", "line 3: the label"),
        ("path,label\n,real\n", "line 2: '' is not a path"),
        ("path,label,split\na.png,real,holdout\n", "line 2: the split"),
        ("path,label\na,b.png,real\n", "line 2: more cells"),
        ('path,label\n"a.png,real\nb.png,real\n', "line 2: not valid CSV"),
        ("path,label,class\n", "all name the label"),
        ("a.png,real\n", "no header"),
        ("", "no header"),
    ],
)
def test_a_fault_is_named(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(DataError, match="save it as CSV UTF-8"):
        read(tmp_path, CLEAN, encoding=encoding)


def test_the_authors_protocol_files(tmp_path):
    header = "subject,filename,attack_type\n"
    read(tmp_path, header + "1,ffhq/1.png,\nseed1,sg2/seed1.png,synthetic\n", "train.csv")
    read(tmp_path, header + "2,ffhq/2.png,\n", "Dev.CSV")
    read(tmp_path, header + "seed1,sg3/seed1.png,synthetic\n1,x/1.png,swagan\n", "eval.csv")
    entries = list(read_entries(tmp_path, tmp_path / "pictures"))
    assert entries[0].path == tmp_path / "pictures/ffhq/1.png"
    assert [astuple(entry)[2:] for entry in entries] == [
        (False, "", "ffhq", "", "train", "ffhq/1"),
        (True, "sg2", "sg2", "", "train", "sg2/seed1"),
        (False, "", "ffhq", "", "val", "ffhq/2"),
        (True, "sg3", "sg3", "", "test", "sg3/seed1"),
        (True, "swagan", "x", "", "test", "x/1"),
    ]


def test_folders_give_split_label_and_generator(tmp_path, capsys):
    names = "Train/Real/a.png", "valid/fake/gan/deep/b.png", "other/c.png", b"real/\xff.png"
    for name in map(os.fsdecode, names):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert [(e.name, e.synthetic, e.generator, e.split) for e in read_entries(tmp_path)] == [
        ("Train/Real/a.png", False, "", "train"),
        ("real/\\xff.png", False, "", ""),
        ("valid/fake/gan/deep/b.png", True, "gan", "val"),
    ]
    assert "other, which is named neither" in capsys.readouterr().err


def test_a_filter_that_matches_nothing_says_what_there_is(tmp_path):
    entries = read(tmp_path, CLEAN)
    assert list(matching(entries, split="val", task=None)) == entries[1:]
    with pytest.raises(DataError, match="split 'test'; there are 'train', 'val'"):
        list(matching(entries, split="test"))
