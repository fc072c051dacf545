import pytest

from sbi_core.driver.folder import Folder
from sbi_core.errors import SbiError


def contents(path):
    files = (file for file in path.rglob("[!.]*") if file.is_file())
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def test_earlier_results_move_only_once_there_are_new_ones(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"mine")
    first = Folder(tmp_path)
    first.write("draws.csv", b"1")
    first.write("losses.png", b"1")
    second = Folder(tmp_path)
    assert contents(tmp_path) == {"notes.txt": b"mine", "draws.csv": b"1", "losses.png": b"1"}
    second.write("draws.csv", b"2")
    Folder(tmp_path).write("draws.csv", b"3")
    assert contents(tmp_path) == {
        "notes.txt": b"mine",
        "earlier-1/draws.csv": b"1",
        "earlier-1/losses.png": b"1",
        "earlier-2/draws.csv": b"2",
        "draws.csv": b"3",
    }


def test_someone_elses_file_with_one_of_our_names_is_refused(tmp_path):
    Folder(tmp_path).write("draws.csv", b"1")
    (tmp_path / "report.html").write_bytes(b"mine")
    with pytest.raises(SbiError, match=r"report\.html was not written by sbi-core"):
        Folder(tmp_path)
    assert contents(tmp_path) == {"draws.csv": b"1", "report.html": b"mine"}


def test_two_runs_at_once_do_not_mix(tmp_path):
    first, second = Folder(tmp_path), Folder(tmp_path)
    first.write("draws.csv", b"1")
    second.write("draws.csv", b"2")
    with pytest.raises(SbiError, match="Another run"):
        first.write("report.html", b"1")
    assert contents(tmp_path) == {"earlier-1/draws.csv": b"1", "draws.csv": b"2"}
