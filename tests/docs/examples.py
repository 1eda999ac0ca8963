"""Finds the examples in the manual and in the public headers."""

import dataclasses
import re
import textwrap

from support.daemon import REPOSITORY

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]
WALKTHROUGH = "docs/walkthrough.md"
HEADERS = sorted(REPOSITORY.glob("client/cpp/include/**/*.h"))

FENCED = re.compile(
    r"(<!-- (?:not run|varies): .+ -->\s*)?^ *```(\S*)\n((?s:.*?))^ *```$", re.MULTILINE
)
INDENTED_COMMENT = re.compile(r"^ *//\n((?: *//   .*\n)+)", re.MULTILINE)


@dataclasses.dataclass
class Example:
    file: str
    line: int
    language: str
    text: str
    runs: bool = True  # For output: whether it is compared.

    def __str__(self):
        return f"{self.file}:{self.line}"


def _located(path, pattern):
    text = path.read_text()
    for match in pattern.finditer(text):
        line = text.count("\n", 0, match.start(match.re.groups)) + 1
        yield str(path.relative_to(REPOSITORY)), line, match


def find_examples():
    for page in PAGES:
        for file, line, match in _located(page, FENCED):
            yield Example(file, line, match[2] or "text", textwrap.dedent(match[3]), not match[1])
    for header in HEADERS:
        for file, line, match in _located(header, INDENTED_COMMENT):
            yield Example(file, line, "cpp", textwrap.dedent(re.sub(r"(?m)^ *//", "", match[1])))


def code_in(page):
    """Returns each line of code of a page, be it in a block or within a sentence."""
    text = page.read_text()
    blocks = "".join(match[3] for match in FENCED.finditer(text)).replace("\\\n", "")
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", text))
    return blocks.splitlines() + [span.replace("\n", " ") for span in spans]
