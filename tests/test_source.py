"""Conventions of the source that no linter checks."""

import collections
import importlib
import inspect
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / "common/precip_common", *ROOT.glob("*_jax")]
FILES = {
    ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in FOLDERS
    for path in folder.rglob("*.py")
}


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {name for name, path in FILES.items() if path.stem == "__init__"} <= set(listed)


def test_no_two_modules_of_common_share_a_name():
    names = [name.rpartition(".")[2] for name in FILES if name.startswith("precip_common")]
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_every_public_class_and_function_has_a_docstring():
    bare = []
    for module in FILES:
        for name, value in vars(importlib.import_module(module)).items():
            if name.startswith("_") or getattr(value, "__module__", None) != module:
                continue
            generated = (value.__doc__ or f"{name}(").startswith(f"{name}(")  # by a dataclass
            if generated and callable(value):
                bare.append(f"{module}.{name}")
            for key, member in vars(value).items() if inspect.isclass(value) else ():
                public = inspect.isfunction(member) and not key.startswith("_")
                if public and not inspect.getdoc(getattr(value, key)):
                    bare.append(f"{module}.{name}.{key}")
    assert not bare, "\n".join(bare)
