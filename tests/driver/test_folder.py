import pytest

from sbi_core.driver.folder import Folder, held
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


def test_a_step_keeps_what_it_builds_on(tmp_path):
    first = Folder(tmp_path)
    for name in ("fit.sbi", "draws.csv", "report.html"):
        first.write(name, b"1")
    Folder(tmp_path, builds_on=["fit.sbi"]).write("draws.csv", b"2")
    assert sorted(contents(tmp_path)) == [
        "draws.csv",
        "earlier-1/draws.csv",
        "earlier-1/report.html",
        "fit.sbi",
    ]


def test_a_ledger_that_only_lists_names_is_understood(tmp_path):
    (tmp_path / ".sbi-core").write_text("0123abcd\ndraws.csv")
    (tmp_path / "draws.csv").write_bytes(b"1")
    Folder(tmp_path).write("draws.csv", b"2")
    assert contents(tmp_path) == {"earlier-1/draws.csv": b"1", "draws.csv": b"2"}


def test_two_commands_at_once_do_not_mix(tmp_path):
    with held(tmp_path), pytest.raises(SbiError, match="Another sbi-core"), held(tmp_path):
        pass
