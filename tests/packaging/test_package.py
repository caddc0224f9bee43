"""The wheel, its installation outside the checkout, and the dependencies that it declares."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests import films
from tests.machine import need
from tests.packaging.containers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
BASE = [Requirement(text) for text in PROJECT["dependencies"]]
EXTRAS = {name: list(map(Requirement, texts)) for name, texts in PROJECT["optional-dependencies"].items()}


USERS_PROGRAM = """
import cxr_triage

print(cxr_triage.__file__, cxr_triage.assess("chest.dcm").priority)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Copy what the package is built from, with the permissions of a checkout under umask 027."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("app", "models", "training"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for path in folder.rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o640)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    [path] = WheelBuilder(str(source)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    return path


@pytest.fixture(scope="module")
def git_url(source):
    git = [
        need("git"),
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "core.compression=0",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message=Source"]):
        subprocess.run([*git, *arguments], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", ["wheel", "git_url"])
def test_it_installs_and_serves_a_film_beside_a_users_own_app(package, request, tmp_path, monkeypatch, serve):
    installed = tmp_path / "installed"
    # The dependencies are those of this environment, so nothing is downloaded.
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
    ]
    subprocess.run([*pip, "--target", installed, request.getfixturevalue(package)], check=True, umask=0o022)
    assert all(path.stat().st_mode & 0o004 for path in installed.rglob("*"))  # As the image's user needs.

    (tmp_path / "chest.dcm").write_bytes(films.dicom())
    (tmp_path / "app.py").write_text(USERS_PROGRAM)
    (tmp_path / "training.py").write_text("raise SystemExit('This is the user\\'s own module.')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.fspath(installed))
    home, priority = subprocess.check_output([sys.executable, "app.py"], text=True).split()
    assert home == str(installed / "cxr_triage/__init__.py")
    assert serve().http.post("/v1/predict", content=films.dicom()).json()["priority"] == priority
    assert "predict" in subprocess.check_output([installed / "bin/cxr-triage", "--help"], text=True)


def test_the_wheel_holds_every_file_of_the_packages_and_the_models(wheel):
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


def test_every_file_that_names_the_python_series_agrees():
    series = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f"=={series}.*"
    assert f"FROM python:{series}-" in (ROOT / "docker/Dockerfile").read_text()
    assert f"--python-version {series} " in (ROOT / "constraints.txt").read_text()


def test_the_constraints_pin_every_dependency_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in [*BASE, *(requirement for extra in EXTRAS.values() for requirement in extra)]:
        if requirement.name not in ("cxr-triage", "onnxruntime"):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier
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
    providers = packages_distributions()
    names = {canonicalize_name(requirement.name) for requirement in declared}
    assert {
        library for library in libraries if not names & set(map(canonicalize_name, providers[library]))
    } == set()
