"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sparseshift

ROOT = Path(sparseshift.__file__).parent
BASE = {"errors", "runtime", "linalg", "inputs"}
MAY_IMPORT = {
    "errors": set(),
    "runtime": {"errors"},
    "linalg": {"errors", "runtime"},
    "inputs": {"errors", "runtime", "linalg"},
    "dense": BASE,
    "counts": BASE,
    "io": BASE | {"counts"},
    "systems": BASE | {"counts", "dense"},
    "shifts": BASE | {"systems"},
    "chains": BASE | {"counts", "systems", "shifts"},
    "features": BASE | {"counts", "systems", "shifts", "chains"},
    "gallery": BASE | {"counts", "systems", "shifts", "chains"},
    "studies": BASE | {"systems", "shifts", "chains", "gallery"},
    "cli": BASE | {"dense", "counts", "io", "systems", "shifts", "chains", "features", "gallery", "studies"},
    "__main__": {"cli"},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"
}


def imported_by(module):
    """Every module of the package that this one imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            source = f"{node.module}.".removeprefix("sparseshift.")
            if node.module.split(".")[0] == "sparseshift":
                for alias in node.names:
                    yield source + alias.name if source + alias.name in MODULES else source.rstrip(".")
        elif isinstance(node, ast.Import):
            yield from (each.name.partition(".")[2] for each in node.names if each.name.startswith("sparseshift."))


@pytest.mark.parametrize("layer", sorted({module.split(".")[0] for module in MODULES}))
def test_a_layer_imports_only_those_below_it(layer):
    modules = [module for module in MODULES if module.split(".")[0] == layer]
    used = {other.split(".")[0] for module in modules for other in imported_by(module) if other}
    assert used - {layer} <= MAY_IMPORT[layer]


def test_modules_import_each_other_in_no_circle():
    graph = {module: set(imported_by(module)) - {"", module} for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_every_public_name_loads():
    for name in sparseshift.__all__:
        assert getattr(sparseshift, name).__doc__, f"{name} has no docstring"
