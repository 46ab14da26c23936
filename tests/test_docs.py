"""Every ``python`` block and every ``$`` line of a ``console`` block runs, and every link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparseshift

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def as_program(text):
    """The page's examples in order, as one Python program."""
    steps = ["import subprocess"]
    for language, block in BLOCK.findall(text):
        if language == "python":
            steps.append(block)
        else:
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", block, re.MULTILINE)
            steps += [f"subprocess.run({command!r}, shell=True, check=True)" for command in commands]
    return "\n".join(steps)


@every_page
def test_examples_run(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    if "mpiexec" in "".join(block for _, block in BLOCK.findall(text)) and not os.environ.get("CI"):
        pytest.importorskip("mpi4py")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", as_program(text)],
        cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=400,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in sparseshift.__all__ if not re.search(rf"`{name}\b", text)] == []
