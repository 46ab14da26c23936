import shlex
from pathlib import Path

import pytest

from sparseshift.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, after writing `files`, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, files=None, code=0):
        for name, content in (files or {}).items():
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:  # from argparse
            found = stop.code
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed

    return run
