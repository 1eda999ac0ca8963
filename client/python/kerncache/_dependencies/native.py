"""The facts about what a C or C++ compiler finds on its search paths.

compiler        its programs, their libraries, and the commands that its driver gives them
header NAME     the files of that name on the path for headers, as in "header bits/types.h"
beside NAME     the file of that name in the source's directory
path NAME       where a header of the user's lies, if the code holds its path
copies NAMES    which of some equal headers `#pragma once` takes for one
listing         the names of all files on the path for headers, if macros compute any name
library NAME    the file that -lNAME links

A reader looks along its own paths, so it notices a file that hides another, and not one that has
only moved. `kerncache cc` traces the compiler instead, but a worker need not have that command.
"""

import collections
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerncache._dependencies import c_text, native_files
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._session import digests

_HEADER_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_HEADER_PATH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
# Options that name a place. What they lead to is a fact, and the place is not.
_PLACE_OPTIONS = (*_HEADER_PATH_OPTIONS, "-L")
# Each finds a file by the output's name.
_PROFILE_OPTIONS = ("-fauto-profile", "-fbranch-probabilities", "-fprofile", "--coverage")
# Defined as themselves, these stay in the preprocessor's output however they were spelled.
_KEEP_CLOCK = ("-w", *(f"-D{name}={name}" for name in ("__DATE__", "__TIME__", "__TIMESTAMP__")))
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?!pragma).*", re.MULTILINE)
_C_LIBRARY = re.compile(r"ld-linux|lib(c|dl|m|pthread|rt)\.so")
# An object takes only names from a shared library, and must load before it is used. So for a larger
# one, such as the driver's, the name and size do.
_MAX_HASHED_LIBRARY = 16 << 20
_IMPORTED = time.time_ns()


class Build:
    """The commands that make one shared object of some sources.

    `options` are all of its compiler's but the names of inputs and outputs. With `precompiled`,
    it may take its headers as they were at any time in this process.
    """

    def __init__(
        self,
        compiler: str,
        options: Sequence[str],
        sources: Sequence[Path],
        precompiled: bool = False,
    ) -> None:
        native_files.forget_if_changed()
        self._reads_from = _IMPORTED if precompiled else time.time_ns()
        self._compiler = shutil.which(compiler)
        self._sources = sources
        self._options = tuple(_join_arguments(options))
        self._environment = config_hash(dict(os.environ))
        self._language = "c" if sources[0].suffix == ".c" else "c++"

    @property
    def details(self) -> dict[str, str]:
        """All that is known before compiling."""
        flags = [option for option in self._options if not option.startswith(_PLACE_OPTIONS)]
        return {
            "source": config_hash([source.read_bytes() for source in self._sources])[:32],
            "flags": config_hash(flags)[:32],
        }

    def observe(self, fact: str) -> str | None:
        """A worker without a compiler could build nothing better than what it is given."""
        if not self._can_compile:
            return None
        source, _, name = fact.partition(" ")
        if source == "library":
            return library_digest(self._link_line[0], name)
        if source == "compiler":
            assert self._compiler
            return _compiler_digest(self._compiler, self._plan, self._environment)
        if source == "beside":
            paths = (each.parent / name for each in self._sources)
            return _short([path.read_bytes() for path in paths if path.is_file()])
        return observe_headers(self.header_path, fact)

    def facts(self) -> dict[str, str]:
        """Call it after the build. Raises UncheckableError if its result may not be shared."""
        native_files.forget_if_changed()
        if any(word.strip('"').startswith(_PROFILE_OPTIONS) for word in self._plan.split()):
            raise UncheckableError("it is compiled with a profile")
        names = ["compiler"]
        for source in self._sources:
            code = c_text.code_of(source.read_text())
            refuse_unshareable(code)
            names += (f"beside {name}" for name in sorted(c_text.find_requests(code).quoted))
            names += self.header_facts(source, code)
        names += (f"library {name}" for name in self._link_line[1])
        facts = {name: str(self.observe(name)) for name in names}
        refuse_if_changed_since(self._reads_from)
        return facts

    def header_facts(self, source: Path, code: str) -> list[str]:
        # Generated sources have few different sets of directives, and preprocessing is slow.
        directives = tuple(_DIRECTIVE.findall(code))
        known = _memo((self._compiler, self._options, self._environment, directives))
        if not known:
            with tempfile.NamedTemporaryFile("r") as depfile:
                arguments = *self._options, *_KEEP_CLOCK, "-E", "-MD", "-MF", depfile.name, source
                output = output_of((self._compiler, *arguments))
                _, _, *headers = shlex.split(depfile.read().replace("\\\n", " "))
            output = re.sub(r"\n# .*", "", f"\n{output}")
            refuse_unshareable(output)
            known.append(list(_describe_headers(self.header_path, code, headers, output)))
        return known[0]

    def _ask(self, *arguments: str) -> str:
        return _run((self._compiler, *arguments), self._environment)

    @functools.cached_property
    def _can_compile(self) -> bool:
        """A slim container may have the compiler's driver and lack its assembler."""
        if not self._compiler:
            return False
        return all(map(shutil.which, re.findall(r"^ ([\w.+-]+) ", self._plan, re.MULTILINE)))

    @functools.cached_property
    def header_path(self) -> tuple[str, ...]:
        places = [option for option in self._options if option.startswith(_HEADER_PATH_OPTIONS)]
        said = self._ask(*places, "-E", "-v", "-x", self._language, os.devnull)
        for folder in re.findall(r'^ignoring nonexistent directory "(.*)"', said, re.MULTILINE):
            native_files.watch(folder)
        lines = said.partition("search starts here:")[2].partition("End of search list.")[0]
        return tuple(os.path.abspath(each[1:]) for each in lines.splitlines() if each[:1] == " ")

    @functools.cached_property
    def _plan(self) -> str:
        """The commands that the compiler would run, with what a script before it has added."""
        said = self._ask("-###", "-x", self._language, os.devnull, *self._options)
        return "\n".join(line for line in said.splitlines() if line.startswith(" "))

    @functools.cached_property
    def _link_line(self) -> tuple[tuple[str, ...], list[str]]:
        """The directories and the libraries that the compiler would pass to the linker."""
        return _read_link_line(self._plan.rpartition("\n")[2])


def observe_headers(path: tuple[str, ...], fact: str) -> str:
    """For the facts that `Build.header_facts` names."""
    source, _, name = fact.partition(" ")
    if source == "header":
        return _header_digest(path, name)
    if source == "listing":
        return _listing(path)
    if source == "path":
        return _short(native_files.find(path, name))
    copies = (native_files.find(path, each) for each in json.loads(name))
    times = [int(os.path.getmtime(file)) for files in copies for file in files]
    return _short([times.index(each) for each in times])


def _describe_headers(
    path: tuple[str, ...], source_code: str, headers: list[str], output: str
) -> Iterator[str]:
    """Yields the names of the facts. `output` is the preprocessor's, without its line markers."""

    def names_of(file: str) -> list[str]:
        # The compiler does not say which of two nested directories it found a header in.
        file = os.path.abspath(file)
        return [file[len(each) + 1 :] for each in path if file.startswith(each + os.sep)] or [file]

    read = {file: _code_of(file) for file in headers}
    names = [name for file in read for name in names_of(file)]
    # A copy that `#pragma once` has kept out is not among the files that were read.
    candidates, has_computed = set(names), False
    for file, code in [("", source_code), *read.items()]:
        requests = _requests_in(code)
        has_computed |= requests.has_computed
        candidates |= requests.included
        names += sorted(requests.tested)
        for name in sorted(requests.quoted) if file else []:
            names += names_of(os.path.join(os.path.dirname(file), name))
    yield from (f"header {name}" for name in names)
    yield from ["listing"] if has_computed else []

    once = {native_files.digest(f): code for f, code in read.items() if "once" in code.lower()}
    copies: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in sorted(candidates.union(names)):
        for file in native_files.find(path, name):
            copies[native_files.digest(file)].setdefault(file, name)
    for digest, code in once.items():
        if len(copies[digest]) > 1 and not c_text.is_repeatable(code):
            yield from (f"header {name}" for name in copies[digest].values())
            yield f"copies {json.dumps(list(dict.fromkeys(copies[digest].values())))}"

    variables = (os.environ.get(name, "") for name in _HEADER_PATH_VARIABLES)
    users = tuple(folder for value in variables for folder in value.split(":") if folder)
    for file in read:
        if file.startswith(users) and f'"{file}"' in output:
            yield from (f"path {name}" for name in names_of(file))


@native_files.remembered
def _code_of(path: str) -> str:
    refuse_unshareable(code := c_text.code_of(native_files.text(path)))
    return code


_requests_in = native_files.remembered(c_text.find_requests)


def refuse_unshareable(code: str) -> None:
    if use := c_text.find_unshareable(code):
        raise UncheckableError(f"its code uses {use}")


def refuse_if_changed_since(time_ns: int) -> None:
    if changed := native_files.find_changed_since(time_ns):
        raise UncheckableError(f"{os.path.basename(changed)} changed while it was in use")


def _join_arguments(options: Sequence[str]) -> Iterator[str]:
    words = iter(options)
    for word in words:
        yield word + next(words, "") if word in _PLACE_OPTIONS else word


def output_of(command: tuple[object, ...], check: bool = True) -> str:
    english = {**os.environ, "LC_ALL": "C"}
    words = list(map(str, command))
    done = subprocess.run(words, env=english, capture_output=True, check=check, timeout=120)
    return os.fsdecode(done.stdout + done.stderr)


@native_files.remembered
def _run(command: tuple[object, ...], environment: str) -> str:
    """`environment` only tells calls apart."""
    return output_of(command)


@native_files.remembered
def _memo(key: object) -> list[list[str]]:
    return []


@functools.cache
def _read_link_line(line: str) -> tuple[tuple[str, ...], list[str]]:
    words = shlex.split(line)
    return (
        tuple(os.path.abspath(word[2:]) for word in words if word.startswith("-L")),
        [word[2:] for word in words if word.startswith("-l")],
    )


@native_files.remembered
def _compiler_digest(compiler: str, plan: str, environment: str) -> str:
    steps = [list(_join_arguments(shlex.split(line))) for line in plan.splitlines()]
    words, files = [], []
    for word in (word for step in steps for word in step if not word.startswith(_PLACE_OPTIONS)):
        # A file counts by its content. Any other path is a directory or a temporary file.
        path = word.rpartition("=")[2].lstrip("@")
        files += [path] if os.sep in path and os.path.isfile(path) else []
        words += [word] if os.sep not in word or word.startswith("-D") else []
    names = [compiler, "ld", *(step[0] for step in steps)]
    programs = list(filter(None, map(shutil.which, names)))
    if ldd := shutil.which("ldd"):
        files += re.findall(r"=> (/.*) \(", output_of((ldd, *programs), check=False))
    counted = [each for each in programs + files if not _C_LIBRARY.match(os.path.basename(each))]
    for file in counted:
        native_files.watch(file)

    def contents() -> bytes:
        return " ".join(sorted(set(map(native_files.digest, counted)))).encode()

    return _short([words, digests.recall("compiler", lambda: counted, contents).decode().split()])


@native_files.remembered
def _header_digest(path: tuple[str, ...], name: str) -> str:
    """Not only the first file counts, since that may pass on to the next with #include_next."""
    contents = dict.fromkeys(map(native_files.digest, native_files.find(path, name)))
    return "".join([each[:16] for each in contents])


@native_files.remembered
def _listing(path: tuple[str, ...]) -> str:
    below = (sorted(native_files.names_below(folder)) for folder in path)
    return _short([names for names in below if names])


@native_files.remembered
def library_digest(path: tuple[str, ...], name: str) -> str:
    names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    for file in (os.path.join(folder, each) for folder in path for each in names):
        native_files.watch(file)
        if os.path.isfile(file):
            if ".so" in os.path.basename(file) and os.path.getsize(file) > _MAX_HASHED_LIBRARY:
                return _short([os.path.basename(os.path.realpath(file)), os.path.getsize(file)])
            return _short(native_files.digest(file))
    return ""


def _short(value: object) -> str:
    return config_hash(value)[:16]
