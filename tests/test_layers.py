"""Imports point down the layers, and importing the package costs and changes nothing."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import jaxreg

PACKAGE = Path(jaxreg.__file__).parent
LAYERS = {
    "_analysis": 2,
    "_model": 3,
    "_data": 4,
    "_solvers": 4,
    "_core": 5,
    "_runtime": 6,
    "_version": 7,
}


def imports(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package).split(".")
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_down():
    upward = [
        (path.name, name)
        for own, layer in LAYERS.items()
        for path in (PACKAGE / own).rglob("*.py")
        for name in imports(path)
        if name[0] == "jaxreg" and name[1] != own and LAYERS.get(name[1], 1) <= layer
    ]
    assert upward == []


def test_no_modules_import_each_other():
    """Also within functions, and through any number of others."""
    graph = {
        tuple(path.relative_to(PACKAGE.parent).with_suffix("").parts): set(
            map(tuple, imports(path))
        )
        for path in PACKAGE.rglob("*.py")
    }
    assert len(list(TopologicalSorter(graph).static_order())) >= len(graph)


def test_the_core_has_no_pandas_and_nothing_uses_a_private_api():
    names = {path: list(imports(path)) for path in PACKAGE.rglob("*.py")}
    assert not [p for p in names if "_core" in p.parts and ["pandas"] in names[p]]
    foreign = [name for used in names.values() for name in used if name[0] != "jaxreg"]
    assert [name for name in foreign if any(part.startswith("_") for part in name[1:])] == []


def test_no_module_has_the_name_of_a_public_function():
    assert {path.stem for path in PACKAGE.glob("_*/**/*.py")} & set(jaxreg.__all__) == set()


def test_arrays_are_fitted_without_pandas_and_with_no_change_to_jax():
    program = (
        "import sys, jaxreg; assert 'jax' not in sys.modules;"
        "import jax; before = dict(jax.config.values); jaxreg.fit([1, 2, 4], [3, 5, 8]);"
        "print(before == jax.config.values, {'pandas', 'optax', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True set()\n"
