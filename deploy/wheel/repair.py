"""Makes a wheel portable: adds the toolchain's libraries that it needs, and their licences.

auditwheel would put a Python script in front of each program. Here the programs stay in bin/, and
find the libraries in ../libexec/kerncache/ under every one of pip's installation schemes.
The toolchain's own Python runs this.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

TOOLCHAIN = Path(sys.prefix)
LIBRARIES = "libexec/kerncache"
PLATFORM = "manylinux_2_28_x86_64"
COMPILED_IN = {"asio", "cli11", "tomlplusplus"}


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def needed_libraries(programs: Iterable[Path]) -> set[Path]:
    """Returns what they need of the toolchain, directly or not. All else is glibc."""
    found: set[Path] = set()
    pending = list(programs)
    while pending:
        for name in run("patchelf", "--print-needed", pending.pop()).split():
            library = TOOLCHAIN / "lib" / name
            if library.exists() and library not in found:
                found.add(library)
                pending.append(library)
    return found


def relocate(file: Path, library_path: str) -> None:
    run("x86_64-conda-linux-gnu-strip", "--strip-unneeded", file)
    # Unlike RUNPATH, RPATH comes before a user's LD_LIBRARY_PATH, which may hold another gRPC.
    run("patchelf", "--force-rpath", "--set-rpath", library_path, file)
    # OpenSSL and Kerberos load settings and plug-ins from their prefix, which on another machine
    # could belong to anybody.
    prefix = bytes(TOOLCHAIN)
    nowhere = b"/nonexistent".ljust(len(prefix), b"/")
    file.write_bytes(file.read_bytes().replace(prefix, nowhere))


def copy_licences(libraries: set[Path], target: Path) -> None:
    records = [json.loads(path.read_text()) for path in TOOLCHAIN.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    files = {str(library.resolve().relative_to(TOOLCHAIN)) for library in libraries}
    notices = []
    for name, package in sorted(packages.items()):
        if name not in COMPILED_IN and files.isdisjoint(package["files"]):
            continue
        # GCC's runtime comes with its exception alone, so the GPL's text is another package's.
        is_gcc = "GCC-exception" in package["license"]
        source = packages["patchelf"] if is_gcc else package
        shutil.copytree(Path(source["extracted_package_dir"], "info/licenses"), target / name)
        if is_gcc:
            shutil.copy(TOOLCHAIN / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION", target / name)
        notices.append("{name} {version} (build {build}): {license}\n".format_map(package))
    (target / "README").write_text(
        "The programs use these packages of conda-forge, whose recipes name their sources.\n"
        f"The shared libraries, in {LIBRARIES}/, may be replaced.\n\n" + "".join(notices)
    )


def repair(tree: Path) -> None:
    (data,) = tree.glob("*.data")
    (metadata,) = tree.glob("*.dist-info")
    programs = list((data / "scripts").iterdir())
    libraries = needed_libraries(programs)
    (bundled := data / "data" / LIBRARIES).mkdir(parents=True)
    for library in libraries:
        relocate(Path(shutil.copy(library, bundled)), "$ORIGIN")
    for program in programs:
        relocate(program, f"$ORIGIN/../{LIBRARIES}")
    (launcher,) = tree.glob("kerncache/gemm/*.so")  # It needs only glibc.
    relocate(launcher, "$ORIGIN")
    copy_licences(libraries, metadata / "licenses")
    description = metadata / "WHEEL"
    description.write_text(description.read_text().replace("linux_x86_64", PLATFORM))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("directory", type=Path, help="where the result goes")
    arguments = parser.parse_args()
    arguments.directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        run("wheel", "unpack", "--dest", scratch, arguments.wheel)
        (tree,) = Path(scratch).iterdir()
        repair(tree)
        print(run("wheel", "pack", "--dest-dir", arguments.directory, tree), end="")


if __name__ == "__main__":
    main()
