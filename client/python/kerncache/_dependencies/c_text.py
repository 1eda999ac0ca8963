"""Reads a C or C++ file without preprocessing it, so in all branches of its conditions."""

import dataclasses
import re

_COMMENT_OR_LITERAL = re.compile(
    r"""("[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*')"""
    r"|//.*|/\*[^*]*\*+(?:[^/*][^*]*\*+)*/"
)
_DIRECTIVE = re.compile(r"^[ \t]*(?:#|%:)[ \t]*(\w+)[ \t]*(.*)", re.MULTILINE)
_NAME = re.compile(r'<([^>]+)>|"([^"]+)"')
_IS_DEFINED = re.compile(r"defined[ \t(]*__has_(?:include|embed)\w*")
_TEST = re.compile(rf"__has_(?:include|embed)\w*[ \t(]*(?:{_NAME.pattern})?")
# In a condition, a header's name can only be what a macro or `__has_include` tests for.
_NAME_AS_ARGUMENT = re.compile(rf"\w[ \t]*\([ \t]*(?:{_NAME.pattern})")
_UNSHAREABLE = re.compile(
    r"__(?:DATE|TIME|TIMESTAMP)__|\.incbin|\.include\b\s*\\|GCC\s+dependency|#[ \t]*import\b"
)
# Each of its matches has one of these, which are much quicker to look for.
_UNSHAREABLE_WORDS = ("__DATE", "__TIME", ".inc", "dependency", "import")
_DECLARATIONS = re.compile(r"(?:\s|[;}]|namespace[^;{}]*\{|(?:struct|class|using)\b[^;{}]*;)*")
_HARMLESS_DIRECTIVE = re.compile(r"if|el|endif|error|include <|pragma (?:once|GCC system_header)")


@dataclasses.dataclass
class Requests:
    """The headers that a file may include or test for."""

    included: set[str] = dataclasses.field(default_factory=set)
    tested: set[str] = dataclasses.field(default_factory=set)
    # Those of both that are looked for beside the file first.
    quoted: set[str] = dataclasses.field(default_factory=set)
    # Whether there may be others, whose names come out of macros.
    has_computed: bool = False

    def add(self, names: set[str], match: re.Match[str] | None) -> None:
        if match and (name := match[1] or match[2]):
            names.add(name)
            self.quoted.update([name] if match[2] else [])
        else:
            self.has_computed = True


def code_of(text: str) -> str:
    """Without comments, and with continued lines joined."""
    pieces = _COMMENT_OR_LITERAL.split(text.replace("\\\n", ""))
    return "".join([" " if each is None else each for each in pieces])


def find_requests(code: str) -> Requests:
    found = Requests()
    for directive, rest in _DIRECTIVE.findall(code):
        if directive in ("include", "include_next", "embed"):
            found.add(found.included, _NAME.match(rest))
        elif directive in ("if", "elif", "define") and "__has_" in rest:
            for test in _TEST.finditer(_IS_DEFINED.sub("", rest)):
                # A macro may have the name as a parameter, or be used in another directory.
                is_open = directive == "define" and (test[2] or re.match(r"\w+\(", rest))
                found.add(found.tested, None if is_open else test)
        if directive in ("if", "elif") and ("<" in rest or '"' in rest):
            for test in _NAME_AS_ARGUMENT.finditer(rest):
                found.add(found.tested, test)
    return found


def find_unshareable(code: str) -> str | None:
    """Something that makes an object depend on more than the content of its headers."""
    code = re.sub(r'"(?<!\\")\s*"', "", code)
    if not any(word in code for word in _UNSHAREABLE_WORDS):
        return None
    match = _UNSHAREABLE.search(code)
    return match and match[0].strip(" \n\\")


def is_repeatable(code: str) -> bool:
    """Whether it only includes and declares types' names, so that a second reading adds nothing."""
    directives = (" ".join(each) for each in _DIRECTIVE.findall(code))
    return all(map(_HARMLESS_DIRECTIVE.match, directives)) and bool(
        _DECLARATIONS.fullmatch(_DIRECTIVE.sub("", code))
    )
