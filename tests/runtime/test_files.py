import errno
import os

import pytest

from sparseshift.runtime.files import replacing


@pytest.fixture
def target(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    return tmp_path / "out.csv"


def write(path, text, failure=None):
    with replacing(path) as scratch:
        scratch.write_text(text)
        if failure:
            raise failure


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), ValueError("no")])
def test_a_failure_leaves_only_the_earlier_file(target, failure):
    with pytest.raises(type(failure)):
        write(target, "half", failure)
    assert [path.read_text() for path in target.parent.iterdir()] == ["earlier"]


def test_a_full_disk_names_the_output(target):
    with pytest.raises(OSError, match=r"No space left.*unchanged.*out\.csv"):
        write(target, "half", OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    assert target.read_text() == "earlier"


def test_a_link_and_private_permissions_survive(target):
    target.chmod(0o600)
    link = target.with_name("link.csv")
    link.symlink_to(target)
    write(link, "new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="its folder does not exist"):
        write(tmp_path / "absent" / "out.csv", "new")
