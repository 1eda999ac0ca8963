"""Runs or compiles every example in the top folder's pages, docs/ and the public headers.

An example is a fenced block, or an indented passage of a header's comment. What is done with it:

    sh      Is run by `bash -e` in a sandbox, with the real command and a real daemon. stand_ins.py
            replaces the programs that cannot run there; `python train.py` stores one entry. Each
            label, archive and C++ or CUDA source that the example names exists beforehand.
    python  Is run beside a daemon, until it needs a GPU. given.py defines the names that it may
            use without defining them. All of its calls to our package must fit their signatures.
    cpp     Is compiled after given.h, be it statements or definitions.
    cmake   Is configured, in a project with the target `my_program`.
    toml    Passes `kerncached --check-config`.
    ini     Is a valid addition to the systemd unit.
    text    Is output or a diagram, as is a block without a language.

If your example fails for want of a name or a program, add that to given.py, given.h or
stand_ins.py. If it cannot run here, put `<!-- not run: THE REASON -->` on the line before it: sh is
then only parsed, and Python only has its calls checked. test_names.py covers both all the same.
The walk-through's blocks depend on each other, so test_guides.py runs those.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from docs.examples import WALKTHROUGH, find_examples
from docs.stand_ins import STAND_INS, targets
from support.calls import write_secret
from support.daemon import BIN_DIR, REPOSITORY, Daemon, clean_environment
from support.sandbox import sandbox, showing

HERE = Path(__file__).parent
BUILD = BIN_DIR.parent


def run(command, text="", **options):
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": 300}
    result = subprocess.run(command, input=text, text=True, **options)
    if result.returncode != 0:
        pytest.fail(f"{result.stdout[-4000:]}\nThe top of {__file__} says what to do.", False)
    return result.stdout


def needs_build():
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("needs a build directory")


def preparation(text):
    """Returns the shell commands that make what an example takes for granted."""
    # Our scripts, and the programs of a build, take minutes.
    idle = ["tests/run.sh", *(f"deploy/{path.name}" for path in REPOSITORY.glob("deploy/*.sh"))]
    idle += [f"build/{kind}/bin/{name}" for kind in ("release", "sanitize") for name in targets()]
    lines = [f"{program}() {{ :; }}" for program in idle]
    if "--repair" in text:
        lines += ["mkdir -p /tmp/kerncache"]
    elif "/run/kerncache" in text:
        lines += ["kerncached --runtime-dir /run/kerncache &", "kerncache status --wait 1m"]
    elif not re.search(r"^kerncached", text, re.MULTILINE):
        lines += ["kerncache start"]
    for label in re.findall(r"--label[ =]([\w.-]+)", text):
        lines += [f"kerncache run --label {label} -- python train.py"]
    for archive in re.findall(r"[ =]([\w.-]+\.tar\.zst)", text):
        lines += [f"kerncache export {archive}"]
    for source in re.findall(r" ([\w-]+\.c(?:c|pp|u)?)\b", text):
        lines += [f"echo 'int main() {{}}' >{source}"]
    return "\n".join(lines) + "\n"


def check_sh(example, directory):
    run(["shellcheck", "--shell=bash", "--severity=error", "-"], example.text)
    if not example.runs:
        return
    (programs := directory / "bin").mkdir()
    for name in STAND_INS:
        words = shlex.join([sys.executable, str(HERE / "stand_ins.py"), name])
        (programs / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        (programs / name).chmod(0o755)
    for name in ("client", "deploy", "tests"):
        (directory / name).symlink_to(REPOSITORY / name)
    environment = clean_environment() | {"KERNCACHED_GPUS": "none", "REAL_PROGRAMS": BIN_DIR}
    environment["PATH"] = f"{programs}:{BIN_DIR}:{environment['PATH']}"
    environment |= dict.fromkeys(["HOME", "VLLM_CACHE_ROOT", "XDG_CACHE_HOME"], directory)
    inside = sandbox(*showing(BIN_DIR, REPOSITORY), "--bind", directory, directory)
    script = preparation(example.text) + "set -x\n" + example.text
    run([*inside, "bash", "-e", "-o", "pipefail", "-c", script], cwd=directory, env=environment)


def check_python(example, directory):
    command = [sys.executable, HERE / "given.py", *["--run"] * example.runs]
    with Daemon() as daemon:
        run(command, example.text, cwd=directory, env=daemon.environment())


def check_cpp(example, directory):
    needs_build()
    include = re.compile(r"^#include .*", re.MULTILINE)
    body = f'#line {example.line} "{example.file}"\n' + include.sub("", example.text)
    if not re.search(r"^(?!for|if|while)\w.*\) \{$", body, re.MULTILINE):
        body = f"void Example() {{\n{body}}}"
    if example.file.endswith(".h"):
        body = f"namespace kerncache {{\n{body}\n}}"
    folders = [HERE, REPOSITORY / "client/cpp/include", BUILD / "generated"]
    compiler = ["c++", "-std=c++20", "-fsyntax-only", "-Werror", *(f"-I{path}" for path in folders)]
    source = [*include.findall(example.text), '#include "given.h"', body]
    run([*compiler, "-xc++", "-"], "\n".join(source))


def check_cmake(example, directory):
    needs_build()
    run(["cmake", "--install", BUILD, "--component", "development", "--prefix", directory])
    (directory / "main.cc").touch()
    (directory / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(example CXX)\n"
        f"add_executable(my_program main.cc)\n{example.text}"
    )
    run(["cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={directory}", "-B", "build"], cwd=directory)


def check_toml(example, directory):
    for name in re.findall(r'"/etc/kerncache/([^"]+)"', example.text):
        write_secret(directory / name, name.encode().hex().ljust(64, "0"))
    text = example.text.replace("/etc/kerncache", str(directory))
    write_secret(directory / "config", re.sub(r"group:\w+", "group:root", text))
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "HOME": directory}
    run([BIN_DIR / "kerncached", "--config", directory / "config", "--check-config"], env=keys)


def check_ini(example, directory):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd")
    unit = (REPOSITORY / "deploy/kerncached.service").read_text() + example.text
    path = directory / "kerncached.service"
    path.write_text(unit.replace("=kerncached ", f"={BIN_DIR}/kerncached "))
    assert run(["systemd-analyze", "verify", path]) == ""


CHECKS = {
    "cmake": check_cmake,
    "cpp": check_cpp,
    "ini": check_ini,
    "python": check_python,
    "sh": check_sh,
    "toml": check_toml,
}


EXAMPLES = [e for e in find_examples() if e.language != "text" and e.file != WALKTHROUGH]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_an_example_works(example, tmp_path):
    assert example.language in CHECKS, f"nothing checks {example.language}: see this file's top"
    CHECKS[example.language](example, tmp_path)
