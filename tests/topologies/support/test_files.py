import gzip

import pytest

from tests.dumps import saved
from topologies import InputError
from topologies.support.files import read_text, write_text, writing


def test_a_gz_name_is_compressed(tmp_path):
    write_text(tmp_path / "a.gz", "µ" * 100)
    assert (
        gzip.decompress((tmp_path / "a.gz").read_bytes()).decode()
        == read_text(tmp_path / "a.gz")
        == "µ" * 100
    )


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = saved(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt), writing(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_writing_keeps_a_link_and_the_permissions(tmp_path):
    path, link = saved(tmp_path, "old"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    write_text(link, "new")
    assert link.is_symlink() and path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("cut.gz", gzip.compress(bytes(range(256)))[:-20], "cannot be read"),
        ("plain.gz", b"text", "cannot be read"),
        ("bomb.gz", gzip.compress(bytes(2**21)), "limit of 1 MiB"),
        ("wide", "text".encode("utf-16"), "not UTF-8"),
    ],
    ids=["cut", "plain", "bomb", "wide"],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, words):
    with pytest.raises(InputError, match=f"{name}: .*{words}"):
        read_text(saved(tmp_path, content, name), 2**20)


def test_missing_places(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_text(tmp_path)
    with pytest.raises(InputError, match="cannot be written"):
        write_text(tmp_path / "absent" / "file", "")
