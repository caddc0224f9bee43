"""What all commands share."""

import subprocess
import sys
from importlib.metadata import version


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_version(run):
    assert run("--version").stdout == f"cxr-triage {version('cxr-triage')}\n"


def test_the_command_starts_without_heavy_imports():
    code = "import sys, cxr_triage.cli.commands; print({'numpy', 'torch', 'fastapi'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_the_settings_load_without_heavy_imports():
    heavy = {"numpy", "sqlalchemy", "fastapi", "httpx"}  # The supervisor would carry them too.
    code = f"import sys, cxr_triage.runtime.supervisor; print({heavy} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_trainings_commands_can_be_imported_first():
    assert python("import cxr_triage_training.cli").stderr == ""


def test_a_missing_training_extra_is_one_line(tmp_path):
    code = (
        "import sys, cxr_triage.cli as c; sys.modules.update(torch=None, lightning=None, onnx=None); c.main()"
    )
    result = python(code, "export", tmp_path, tmp_path, tmp_path / "bundle")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert "needs the training extra" in result.stderr
