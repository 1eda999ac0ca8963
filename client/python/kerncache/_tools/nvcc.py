"""The facts of a build with nvcc, for a tool whose hits cannot wait for `kerncache cc`.

search path FOLDERS     where the compiler looks for headers
program PATH            a program that it runs
files FACTS             always holds; lets a reader hash the files of those facts together
directory               the working directory, if a flag names a path below it

The facts about headers are those of `native.py`. Only the maker asks the compiler for these. Its
answers hold for a reader with the same programs, flags and variables, who then just reads files.
"""

import json
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from kerncache import _environment
from kerncache._dependencies import c_text, native, native_files
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash

# Those that nvcc, its profile or the host's compiler turn into flags or search paths.
_VARIABLES = re.compile(
    r"NVCC_.*|(CUDAFE|PTXAS|NVVM|OCG|CICC)_FLAGS|(SYSTEM_)?INCLUDES|LIBRARIES|CPATH|LD_RUN_PATH"
    r"|(C_INCLUDE|CPLUS_INCLUDE|COMPILER|LIBRARY)_PATH|GCC_EXEC_PREFIX|CCC_OVERRIDE_OPTIONS"
)
# Each reads flags or code from a file, writes another file, or depends on the machine.
_UNSHAREABLE = re.compile(r"@.*|--?(optf|options-file|keep|save-temps|specs|fplugin|fprofile).*")
_RELATIVE_PATH = re.compile(
    r" (-I|-i(system|quote|dirafter|nclude|macros)|--(include-path|system-include|pre-include))"
    r"[ =]?(?![/ =])"
)
_SEARCH_PATH = "search path "


class Compile(NamedTuple):
    command: Sequence[str]  # Without its input and output.
    source: str  # A path, or only a name if the tool generates the file.
    text: str | None = None  # Of a generated file.


def _variables() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if _VARIABLES.fullmatch(name)}


def environment() -> dict[str, str]:
    return {
        "compiler_variables": config_hash(_variables())[:16],
        "machine": os.uname().machine,
        **_environment.libc(),
    }


class Toolchain:
    """`roots` names the folders that may lie elsewhere in a reader, such as the tool's package."""

    def __init__(self, nvcc: str, roots: Mapping[str, str | os.PathLike[str] | None]) -> None:
        native_files.forget_if_changed()
        self._nvcc = nvcc
        folders = {"cuda": os.path.dirname(os.path.dirname(shutil.which(nvcc) or nvcc)), **roots}
        self._roots = {f"<{k}>": os.path.abspath(v) for k, v in folders.items() if v}
        self._path: tuple[str, ...] = ()
        self._began = time.time_ns()

    def portable(self, text: str) -> str:
        for name, folder in sorted(self._roots.items(), key=lambda root: -len(root[1])):
            if folder in text:
                text = re.sub(rf"(?<![\w./>]){re.escape(folder)}(?![\w.-])", name, text)
        return text

    def describe_flags(self, flags: Sequence[str]) -> str:
        """With the files and libraries that they name. Raises UncheckableError."""
        words = [word for flag in flags for word in re.split("[,=]", flag)]
        if refused := next(filter(_UNSHAREABLE.fullmatch, words), None):
            raise UncheckableError(f"it is built with {refused}")
        folders = tuple(word[2:] for word in words if word.startswith("-L"))
        libraries = [native.library_digest(folders, w[2:]) for w in words if w.startswith("-l")]
        files = [native_files.digest(word) for word in words if os.path.isfile(word)]
        machine = _environment.instruction_set() if "native" in words else {}
        gpus = _environment.installed_gpus() if "native" in words else {}
        spelled = [self.portable(re.sub("^(-[IL])", r"\1 ", flag)) for flag in flags]
        return config_hash([spelled, libraries, files, machine, gpus])[:16]

    def observe(self, fact: str) -> str:
        if "<" in fact:
            fact = re.sub(r"<[\w:]+>", lambda name: self._roots.get(name[0], name[0]), fact)
        if fact.startswith(_SEARCH_PATH):
            self._path = tuple(json.loads(fact.removeprefix(_SEARCH_PATH)))
            return ""
        if fact == "directory":
            return config_hash(os.getcwd())[:16]
        source, _, name = fact.partition(" ")
        if source == "files":
            native_files.recall_digests(
                x for each in name.split("\n") for x in self._files_of(each)
            )
            return ""
        if source == "program":
            return "".join(native_files.digest(path)[:16] for path in self._files_of(fact))
        return native.observe_headers(self._path, fact)

    def _files_of(self, fact: str) -> list[str]:
        source, _, name = fact.partition(" ")
        if source == "program":
            return [os.path.abspath(path)] if (path := shutil.which(name)) else []
        return native_files.find(self._path, name) if source == "header" else []

    def begin_facts(self, compiles: Sequence[Compile]) -> Callable[[], dict[str, str]]:
        """Finds them in a thread while the tool builds. Call the result after the build.

        That raises UncheckableError if what was built may not be shared.
        """
        generation, pool = native_files.generation(), ThreadPoolExecutor(1, "kerncache-headers")
        early = pool.submit(self._find_facts, compiles)
        pool.shutdown(wait=False)

        def finish() -> dict[str, str]:
            facts = early.result()
            native_files.forget_if_changed()
            if native_files.generation() is not generation:
                facts = self._find_facts(compiles)
            native.refuse_if_changed_since(self._began)
            return facts

        return finish

    def _find_facts(self, compiles: Sequence[Compile]) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            for each in compiles:
                if each.text is not None:
                    Path(folder, each.source).write_text(each.text)
            names = self._name_facts([(x.command, Path(folder, x.source)) for x in compiles])
        return {name: self.observe(name) for name in names}

    def _name_facts(self, compiles: Sequence[tuple[Sequence[str], Path]]) -> list[str]:
        names: list[str] = []
        path: list[str] = []
        headers: list[str] = []
        has_computed = False
        for command, source in compiles:
            code = c_text.code_of(source.read_text())
            native.refuse_unshareable(code)
            requests = c_text.find_requests(code)
            has_computed |= requests.has_computed
            headers += (f"header {source.parent / name}" for name in sorted(requests.quoted))
            names += ["directory"] if _has_relative_path(command) else []
            steps = _steps(command, source) if command[0] == self._nvcc else [[*command, "-E"]]
            for program, *options in [command, *steps]:
                names.append(f"program {program}")
                if "-E" in options:
                    build = native.Build(program, _only_flags(options, source), [source])
                    # The compiler's own list leaves out the folders that do not exist.
                    path += (os.path.abspath(x[2:]) for x in options if re.match("-I.", x))
                    path += build.header_path
                    headers += build.header_facts(source, code)
                    names += (f"program {each}" for each in _programs_of(program))
        # CUTLASS computes the names of standard headers, which have their own facts all the same.
        # Listing every folder takes longer than all else, so it is kept for the user's code.
        if not (has_computed or any(map(self._is_users, [*path, *headers]))):
            headers = [each for each in headers if each != "listing"]
        search = _SEARCH_PATH + json.dumps(list(dict.fromkeys(path)), ensure_ascii=False)
        # Apart, so that the large programs are not read again for a header that has changed.
        groups = (list(dict.fromkeys(each)) for each in (names, headers))
        names = [x for group in groups for x in ("files " + "\n".join(group), *group)]
        return list(map(self.portable, [search, *names]))

    def _is_users(self, place: str) -> bool:
        place = self.portable(place.removeprefix("header "))
        return os.path.isabs(place) and not place.startswith("/usr/")


def _steps(command: Sequence[str], source: Path) -> Iterator[list[str]]:
    """The commands that nvcc runs. It preprocesses once for the host and once for each GPU."""
    variables: dict[str, str] = {}
    plan = native.output_of((*command, "--dryrun", source))
    for line in re.findall(r"^#\$ (.*)", plan, re.MULTILINE):
        if assignment := re.fullmatch(r"(\w+)=(.*)", line):
            variables[assignment[1]] = assignment[2]
        elif not line.startswith(("rm ", "--")):
            program, *options = shlex.split(line)
            program = re.sub(r"\$(\w+)", lambda name: variables[name[1]], program)
            found = shutil.which(program, path=variables.get("PATH")) or program
            is_on_own_path = found == shutil.which(program) and program in ("gcc", "g++")
            yield [program if is_on_own_path else os.path.abspath(found), *options]


def _has_relative_path(command: Sequence[str]) -> bool:
    lists = (value for name, value in _variables().items() if name.endswith("PATH"))
    words = [*command, *_variables().values(), *(f"-I{x}" for y in lists for x in y.split(":"))]
    return bool(_RELATIVE_PATH.search(" ".join(words)))


def _only_flags(options: list[str], source: Path) -> list[str]:
    if "-o" in options:
        del options[options.index("-o") : options.index("-o") + 2]
    return [each for each in options if each not in ("-E", "-c", str(source))]


def _programs_of(compiler: str) -> list[str]:
    return [
        native.output_of((compiler, f"-print-prog-name={name}")).strip()
        for name in ("cc1plus", "as", "ld")
    ]
