"""Packagers run the tests from the source distribution."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ["sparseshift", "tests", "docs", "data", "bench"]


def test_the_sdist_holds_all_that_the_tests_read(tmp_path):
    pytest.importorskip("setuptools")
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    needed = {path.relative_to(source) for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "MANIFEST.in", "README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, source)
        needed.add(Path(name))

    build = "from setuptools.build_meta import build_sdist; build_sdist('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert needed - {Path(*Path(name).parts[1:]) for name in sdist.getnames()} == set()
