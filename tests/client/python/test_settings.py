"""The table of settings is the only reader of variables, and agrees with the manual and --help."""

import re
import subprocess
import sys
from pathlib import Path

import kerncache
import pytest
from kerncache import _report, _settings
from support.daemon import BIN_DIR, REPOSITORY

VARIABLE = re.compile(r"KERNCACHE_[A-Z_]*[A-Z]")
PUBLIC = {setting.name: setting for setting in _settings.TABLE if setting.help}


def test_no_other_module_names_a_variable_to_read_it():
    for path in Path(kerncache.__file__).parent.rglob("*.py"):
        assert not re.search(r"""(environ\W|getenv|get\()\W*KERNCACHE_""", path.read_text()), path


def test_the_manual_has_each_variable_with_its_default():
    rows = re.findall(
        r"^\| (`KERNCACHE_.*?) \| (.*?) \|", (REPOSITORY / "docs/workers.md").read_text(), re.M
    )
    defaults = {name: default for names, default in rows for name in VARIABLE.findall(names)}
    assert defaults.keys() == PUBLIC.keys()
    for name, setting in PUBLIC.items():
        if setting.default:
            assert defaults[name] == ("off" if setting.default == "0" else f"`{setting.default}`")


@pytest.mark.parametrize("command", [[BIN_DIR / "kerncache"], [sys.executable, "-m", "kerncache"]])
def test_the_help_has_each_variable(command):
    text = subprocess.check_output([*command, "--help"], text=True)
    assert set(VARIABLE.findall(text)) == PUBLIC.keys()


@pytest.mark.parametrize(
    "setting", [each for each in PUBLIC.values() if each.default], ids=lambda s: s.name
)
def test_a_bad_value_costs_one_warning_or_is_an_error(setting, monkeypatch):
    warnings, default = [], setting.get()
    monkeypatch.setattr(_report, "_warned", set())
    monkeypatch.setattr(_report.log, "warning", warnings.append)
    monkeypatch.setenv(setting.name, "perhaps")
    assert setting.get() == setting.get() == default
    (warning,) = warnings
    assert warning.startswith(f"ignoring {setting.name}: 'perhaps' is not")
    with pytest.raises(ValueError, match=setting.name):
        setting.get(strict=True)
