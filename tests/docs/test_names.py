"""The commands, flags, variables, source files and headings that the manual names exist."""

import functools
import itertools
import re
import subprocess

import pytest
from docs.examples import FENCED, PAGES, code_in
from support.daemon import BIN_DIR, REPOSITORY

COMMAND = re.compile(r"(?:^|[;&|(] ?|srun |sudo )(kerncached?(?: [^#;&|)]*|$))")
SOURCE = re.compile(
    r"(?:^|[ =]|\./)((?:client|deploy|kernels|proto|server|tests)/[\w./*{},-]*)", re.MULTILINE
)
MODULE = re.compile(r"^(?:_[a-z]+|gemm)/[\w./]*$", re.MULTILINE)  # Within the Python package.


@functools.cache
def help_of(program, *command):
    return subprocess.check_output([BIN_DIR / program, *command, "--help"], text=True)


def unknown_words(line):
    """Returns the commands and flags that a line gives our programs, and that they lack."""
    for command in COMMAND.findall(line):
        program, *words = command.split(" -- ")[0].split()
        path = [program]
        while words and words[0].isalpha() and words[0].islower():
            if not re.search(r"^Usage: .* COMMAND$", help_of(*path), re.MULTILINE):
                break
            if not re.search(rf"^  {words[0]} ", help_of(*path), re.MULTILINE):
                yield words[0]
                return
            path.append(words.pop(0))
        if path[-1] in ("cc", "run") and " -- " not in command:  # The rest is another program's.
            words = itertools.takewhile(lambda word: word.startswith("-"), words)
        for flag in re.findall(r"--[a-z][a-z-]*", " ".join(words)):
            if not re.search(rf"{flag}\b(?!-)", help_of(*path)):
                yield flag


def is_in_repository(pattern):
    script = f'for path in {pattern}; do test -e "$path" || exit; done'
    return subprocess.call(["bash", "-c", script], cwd=REPOSITORY) == 0


@functools.cache
def variables_in_source():
    grep = ["grep", "-rhoI", "KERNCACHE_[A-Z_]*", "client", "cmake", "common", "server", "tests"]
    return set(subprocess.check_output(grep, cwd=REPOSITORY, text=True).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_a_page_names_exists(page):
    lines = code_in(page)
    assert [(line, word) for line in lines for word in unknown_words(line)] == []
    code = "\n".join(lines)
    assert set(re.findall(r"KERNCACHE_[A-Z_]*[A-Z]\b", code)) - variables_in_source() == set()
    assert [path for path in SOURCE.findall(code) if not is_in_repository(path)] == []
    package = REPOSITORY / "client/python/kerncache"
    assert [path for path in MODULE.findall(code) if not (package / path).exists()] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    assert [
        (target, anchor)
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ] == []


def test_the_readme_links_to_every_page():
    readme = REPOSITORY / "README.md"
    assert set(PAGES) - {target for target, _ in links_of(readme)} == {readme}


@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("kerncache stauts", ["stauts"]),
        ("kerncache snapshot load x", ["load"]),
        ("x=$(kerncache ls --kind blob --colour red)", ["--colour"]),
        ("kerncached [--max-size 50G] [--max 1]", ["--max"]),
        ("kerncache run --lable x -- python train.py --epochs 3", ["--lable"]),
    ],
)
def test_a_mistake_in_a_command_is_noticed(line, unknown):
    assert list(unknown_words(line)) == unknown
