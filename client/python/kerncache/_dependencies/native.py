"""The facts about what a C or C++ compiler finds on its search paths.

compiler        its version
header NAME     the files of that name on the path for headers, as in "header bits/types.h"
library NAME    the file that -lNAME links

A reader looks along its own paths, so it notices a file that hides another, and not one that has
only moved.
"""

import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerncache._hashing import config_hash

_PATH_VARIABLES = ("PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_HEADER_PATH_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
# Options that name a place. What they lead to is a fact, and the place is not.
_PLACE_OPTIONS = (*_HEADER_PATH_OPTIONS, "-L")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(?!pragma).*", re.MULTILINE)
# Of a larger library, such as the driver's, the name and size must do.
_MAX_HASHED_SIZE = 16 << 20

_headers_by_directives: dict[tuple[object, ...], list[str]] = {}


class Build:
    """The commands that make one shared object of some sources.

    `options` are all of its compiler's but the names of inputs and outputs. The files under
    `versioned` count as named by a version in the config hash, and are not read.
    """

    def __init__(
        self,
        compiler: str,
        options: Sequence[str],
        sources: Sequence[Path],
        versioned: Sequence[str] = (),
    ) -> None:
        self._compiler = compiler
        self._has_compiler = shutil.which(compiler) is not None
        self._sources = sources
        self._versioned = tuple(os.path.join(os.path.abspath(each), "") for each in versioned)
        self._options = tuple(_join_arguments(options))
        self._variables = tuple(map(os.environ.get, _PATH_VARIABLES))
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
        if not self._has_compiler:
            return None
        source, _, name = fact.partition(" ")
        if source == "compiler":
            return _run((self._compiler, "--version"), self._variables).partition("\n")[0]
        if source == "header":
            return _header_digest(self._header_path, name, self._versioned)
        return _library_digest(self._link_line[0], name, self._versioned)

    def facts(self) -> dict[str, str]:
        names = [
            "compiler",
            *(f"header {name}" for source in self._sources for name in self._header_names(source)),
            *(f"library {name}" for name in self._link_line[1]),
        ]
        return {name: str(self.observe(name)) for name in names}

    def _header_names(self, source: Path) -> Iterator[str]:
        # Generated sources have few different sets of directives, and preprocessing is slow.
        directives = tuple(_DIRECTIVE.findall(source.read_text()))
        alike = self._compiler, self._options, self._variables, directives
        if alike not in _headers_by_directives:
            rule = _run((self._compiler, *self._options, "-M", str(source)), self._variables)
            _, _, *headers = shlex.split(rule.replace("\\\n", " "))  # The target, then the source.
            _headers_by_directives[alike] = [os.path.abspath(header) for header in headers]
        for header in _headers_by_directives[alike]:
            if not header.startswith(self._versioned):
                # The compiler does not say which of two nested directories it found a header in.
                folders = [each for each in self._header_path if header.startswith(each + os.sep)]
                yield from [header[len(each) + 1 :] for each in folders] or [header]

    @functools.cached_property
    def _header_path(self) -> tuple[str, ...]:
        places = [option for option in self._options if option.startswith(_HEADER_PATH_OPTIONS)]
        command = (self._compiler, *places, "-E", "-v", "-x", self._language, os.devnull)
        listing = _run(command, self._variables).partition("search starts here:")[2]
        lines = listing.partition("End of search list.")[0].splitlines()
        return tuple(os.path.abspath(line.strip()) for line in lines if line.startswith(" "))

    @functools.cached_property
    def _link_line(self) -> tuple[tuple[str, ...], list[str]]:
        """The directories and the libraries that the compiler would pass to the linker."""
        command = (self._compiler, "-###", "-x", self._language, os.devnull, *self._options)
        steps = [line for line in _run(command, self._variables).splitlines() if line[:1] == " "]
        words = shlex.split(steps[-1])
        return (
            tuple(os.path.abspath(word[2:]) for word in words if word.startswith("-L")),
            [word[2:] for word in words if word.startswith("-l")],
        )


def _join_arguments(options: Sequence[str]) -> Iterator[str]:
    words = iter(options)
    for word in words:
        yield word + next(words, "") if word in _PLACE_OPTIONS else word


@functools.cache
def _run(command: tuple[str, ...], variables: object) -> str:
    """`variables` only tell calls apart."""
    english = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(command, env=english, capture_output=True, check=True, timeout=120)
    return os.fsdecode(done.stdout + done.stderr)


@functools.cache
def _header_digest(path: tuple[str, ...], name: str, versioned: tuple[str, ...]) -> str:
    """Not only the first file counts, since that may pass on to the next with #include_next."""
    top = name.partition(os.sep)[0]
    files = [os.path.join(folder, name) for folder in path if not top or top in _listing(folder)]
    return _combined([_file_digest(file, versioned) for file in files if os.path.isfile(file)])


@functools.cache
def _library_digest(path: tuple[str, ...], name: str, versioned: tuple[str, ...]) -> str:
    names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    files = (os.path.join(folder, each) for folder in path for each in names)
    found = next(filter(os.path.isfile, files), None)
    return _combined([_file_digest(found, versioned)] if found else [])


def _combined(digests: list[str]) -> str:
    return hashlib.sha256(" ".join(dict.fromkeys(digests)).encode()).hexdigest()[:16]


@functools.cache
def _listing(folder: str) -> frozenset[str]:
    return frozenset(os.listdir(folder))


def _file_digest(path: str, versioned: tuple[str, ...]) -> str:
    if path.startswith(versioned):
        return "versioned"
    with open(path, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > _MAX_HASHED_SIZE:
            return f"{os.path.basename(os.path.realpath(path))}:{size}"
        return hashlib.sha256(file.read()).hexdigest()
