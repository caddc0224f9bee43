"""The wheel, and the dependencies that it declares."""

import ast
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.packaging.containers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
BASE = [Requirement(text) for text in PROJECT["dependencies"]]
EXTRAS = {name: list(map(Requirement, texts)) for name, texts in PROJECT["optional-dependencies"].items()}


def test_the_wheel_holds_every_file_of_the_packages_and_the_models(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (file for folder in ("app", "models", "training") for file in (ROOT / folder).rglob("*"))
    names = [file.relative_to(ROOT).as_posix() for file in files if file.is_file() and file.suffix != ".pyc"]
    assert packed == {
        f"cxr_triage/{name}" if name.startswith("models/") else name.partition("/")[2] for name in names
    }
    assert {f"cxr_triage/models/{name}/weights.bin" for name in ("ssl-transfer", "generative-fsl")} <= packed


def test_the_shipped_models_stay_within_40_mib():
    assert 0 < sum(file.stat().st_size for file in ROOT.glob("models/*/*")) <= 40 * 2**20


@pytest.mark.parametrize(
    ("system", "machine", "runtime"),
    [
        ("linux", "x86_64", "onnxruntime-gpu"),
        ("linux", "aarch64", "onnxruntime-gpu"),
        ("win32", "AMD64", "onnxruntime-gpu"),
        ("win32", "ARM64", "onnxruntime"),
        ("darwin", "arm64", "onnxruntime"),
    ],
)
def test_each_platform_gets_one_onnx_runtime(system, machine, runtime):
    platform = {"sys_platform": system, "platform_machine": machine}
    assert [r.name for r in BASE if r.name.startswith("onnxruntime") and r.marker.evaluate(platform)] == [
        runtime
    ]


def test_the_constraints_pin_every_dependency_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in [*BASE, *(requirement for extra in EXTRAS.values() for requirement in extra)]:
        if requirement.name not in ("cxr-triage", "onnxruntime"):
            assert pins[requirement.name] in requirement.specifier
    assert not pins.keys() & {"onnxruntime", "opencv-python", "pylibjpeg-libjpeg"}


@pytest.mark.parametrize(("package", "declared"), [("app", BASE), ("training", BASE + EXTRAS["training"])])
def test_each_library_that_is_imported_is_declared(package, declared):
    nodes = [
        node for file in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))
    ]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    libraries = (
        {module.partition(".")[0] for module in modules}
        - sys.stdlib_module_names
        - {"cxr_triage", "cxr_triage_training"}
    )
    providers, names = packages_distributions(), {requirement.name for requirement in declared}
    assert {
        library for library in libraries if not names & set(map(canonicalize_name, providers[library]))
    } == set()
