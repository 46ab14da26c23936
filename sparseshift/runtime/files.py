"""Output that appears whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it over `path` once the block has written it.

    If the block fails or is interrupted, `path` keeps what it held. An ``OSError`` names `path`, not the scratch file.

    Examples
    --------
    >>> target = getfixture("tmp_path") / "note.txt"
    >>> with replacing(target) as scratch:
    ...     _ = scratch.write_text("whole")
    >>> target.read_text()
    'whole'
    """
    given = Path(path)
    if given.is_char_device() or given.is_fifo():  # a rename would replace /dev/null itself
        yield given
        return
    target = Path(os.path.realpath(given))  # write through a symbolic link, as open() does
    scratch = target.with_name(f".partial-{secrets.token_hex(6)}{given.suffix}")
    try:
        if target.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        scratch.touch(exist_ok=False)
        if target.exists():  # before any data is written, so that a private file is never readable by others
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())  # network file systems report a full disk only now
        os.replace(scratch, target)
    except OSError as error:
        if error.filename is not None and os.fspath(error.filename) not in (str(scratch), str(target)):
            raise  # about another file, such as the output of a nested block
        first = error.__cause__ if isinstance(error.__cause__, OSError) else error  # a block may replace its scratch
        cause = "its folder does not exist" if first.errno == errno.ENOENT else first.strerror or str(first)
        raise OSError(error.errno, f"cannot write ({cause}); any earlier file is unchanged", str(given)) from error
    finally:
        with suppress(OSError):
            scratch.unlink()
