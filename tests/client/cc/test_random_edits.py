"""Whatever is done to a source tree, the wrapper's object is the bare compiler's.

RANDOM_EDITS=N makes each test N times as long.
"""

import copy
import os
import random
import shutil
from collections import Counter

import pytest
from support.compilers import need, read_depfile, write

DIRECTORIES = ["src", "a", "b", "c d", "a/sub", "b/sub"]
# A header includes only those after it, so that there are no cycles.
HEADERS = ["first.h", "sub/second.h", "third.h", "fourth.h", "last.h"]
EDITS = [
    *["write", "copy", "path"] * 2,
    "link",
    "move",
    "remove",
    "flag",
    "source",
    "touch",
    "site",
]
FLAGS = ["-DON", "-DLEVEL=2", "-O1", "-funsigned-char", "-includelast.h", '-DPICKED="last.h"']
# A compiler's script takes flags from a variable, and some only when it compiles.
SCRIPT = '#!/bin/sh\ncase $1 in -c) set -- "$@" $LATE; esac\nexec gcc $SITE "$@"\n'
MACROS = """
#define TEXT(x) #x
#define PASTED(a, b) TEXT(a##b.h)
#define HAS(x) __has_include(x)
#define HAS_ANGLED(x) __has_include(<x>)
#define HAS_BESIDE __has_include("extra.h")
#define WHERE sizeof(__FILE__)
"""


def directive(rng, name, own_name):
    """Each piece of a file adds numbers to one array, which so traces what was included."""
    spelled = rng.choice([f'"{name}"', f"<{name}>"])
    macro = f"NAME_{rng.randrange(3)}"
    return rng.choice(
        [
            f"#include {spelled}",
            f"#include {spelled}",
            f"#ifdef ON\n#include {spelled}\n#endif",
            f"#ifndef __CUDA_ARCH__\n#include {spelled}\n#endif",
            f"#if __CUDA_ARCH__ >= 900\n#include {spelled}\n#endif",
            f"/* ' */ # /**/ inc\\\nlude {spelled} // /*",
            f"#undef {macro}\n#define {macro} {spelled}\n#include {macro}",
            f"#include TEXT({name})",
            f"#include PASTED({name[:-4]}, {name[-4:-2]})",
            f"#if HAS({spelled})\n9,\n#endif",
            "#if HAS_ANGLED(sub/extra.h)\n10,\n#endif",
            "#if HAS_BESIDE\n11,\n#endif",
            f"#if __has_include_next(<{name}>)\n12,\n#endif" if own_name else "",
            "WHERE," if rng.random() < 0.3 else "",
            "#ifdef PICKED\n#include PICKED\n#endif" if own_name != "last.h" else "",
            f'#if __has_include("../{name}")\n#include "../{name}"\n#endif',
            "#if __has_include(<extra.h>)\n7,\n#endif",
            '#define EXTRA "extra.h"\n#if __has_include(EXTRA)\n8,\n#endif',
            "#if LEVEL > 1\n(char)-1,\n#endif",
        ]
    )


def header_text(rng, name):
    later = HEADERS[HEADERS.index(name) + 1 :] if name in HEADERS else []
    lines = [directive(rng, each, name) for each in later if rng.random() < 0.4]
    if rng.random() < 0.15:
        lines.append(f"#if __has_include_next(<{name}>)\n#include_next <{name}>\n#endif")
    if rng.random() < 0.3:
        lines.insert(0, "#pragma once")
    # As a file of -include, it comes before the array.
    return "\n".join([f"#ifdef IN_ARRAY // {name}", f"{rng.randrange(3)},", *lines, "#endif\n"])


def source_text(rng, suffix):
    lines = [directive(rng, name, "") for name in HEADERS if rng.random() < 0.7]
    array = "\n".join([MACROS, "#define IN_ARRAY", "{-1,", *lines, "};\n"])
    if suffix != ".cu":
        return f"int trace[] =\n{array}"
    return f"__device__ int trace[] =\n{array}"


class Project:
    def __init__(self, rng, suffix):
        self.source = f"src/main{suffix}"
        # A link is a 1-tuple with its target.
        self.files = {f"base/{name}": header_text(rng, name) for name in HEADERS}
        self.files[self.source] = source_text(rng, suffix)
        self.path = [("-I", "a"), ("-isystem", "b"), ("-I", "c d")]
        self.flags = set()
        self.times = {}
        self.variables = {}

    def edit(self, rng, suffix):
        name = rng.choice([*HEADERS, "extra.h"])
        place = f"{rng.choice(DIRECTORIES)}/{name}"
        movable = sorted(each for each in self.files if each.endswith(".h") and "base" not in each)
        same = sorted(each for each in self.files if each.endswith(f"/{name}") and each != place)
        plain = [each for each in same if isinstance(self.files[each], str)]
        kind = rng.choice(EDITS)
        if kind == "write":
            self.files[rng.choice([place, *same])] = header_text(rng, name)
        elif kind == "copy" and plain:
            self.files[place] = self.files[rng.choice(plain)]
        elif kind == "link" and plain:
            self.files[place] = (rng.choice(plain),)
        elif kind == "move" and (found := [each for each in same if each in movable]):
            self.files[place] = self.files.pop(rng.choice(found))
        elif kind == "remove" and movable:
            del self.files[rng.choice(movable)]
        elif kind == "path":
            ways = ["-I", "-isystem", "CPATH", *([] if suffix == ".cu" else ["-iquote"])]
            self.path.insert(rng.randint(0, 3), (rng.choice(ways), rng.choice(DIRECTORIES)))
            del self.path[rng.randrange(len(self.path))]
        elif kind == "flag":
            self.flags ^= {rng.choice(FLAGS[:3] if suffix == ".cu" else FLAGS)}
        elif kind == "source":
            self.files[self.source] = source_text(rng, suffix)
        elif kind == "touch" and plain:
            self.times[rng.choice(plain)] = rng.randrange(2)
        elif kind == "site":
            self.variables[rng.choice(["SITE", "LATE"])] = rng.choice(["", *FLAGS[:5]])

    def lay_out(self, root):
        shutil.rmtree(root, ignore_errors=True)
        for name, content in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                (root / name).write_text(content)
                # To GCC's `#pragma once`, a copy with the same time is the same file.
                os.utime(root / name, (0, self.times.get(name, 0)))
            else:
                (root / name).symlink_to(root / content[0])

    def command(self, root, rng):
        prefix = rng.choice(["", f"{root}/"])
        words = [prefix + self.source]
        for flag in sorted(self.flags):
            words += ["-include", flag[8:]] if flag.startswith("-include") else [flag]
        for way, directory in [*self.path, ("-isystem", "base")]:
            words += [way, prefix + directory] if way != "CPATH" else []
        cpath = ":".join(prefix + directory for way, directory in self.path if way == "CPATH")
        return words, {"CPATH": cpath, **self.variables}


@pytest.mark.parametrize(
    ("compiler", "suffix", "seed", "steps"),
    [
        ("gcc -c", ".c", 1, 120),
        ("../site/gcc -c", ".c", 5, 50),
        ("g++ -c", ".cpp", 2, 80),
        ("clang++ -c", ".cpp", 3, 60),
        ("nvcc -cubin -arch=sm_90", ".cu", 4, 10),
    ],
)
def test_random_edits_never_give_another_object(cc, tmp_path, compiler, suffix, seed, steps):
    need(os.path.basename(compiler.split()[0]))
    (write(tmp_path, {"site/gcc": SCRIPT}) / "site/gcc").chmod(0o755)
    rng = random.Random(seed)
    history = [Project(rng, suffix)]
    outcomes = Counter()
    for step in range(steps * int(os.environ.get("RANDOM_EDITS", 1))):
        project = copy.deepcopy(rng.choice(history[-3:]))
        project.edit(rng, suffix)
        root = tmp_path / rng.choice(["one", "other place"])
        project.lay_out(root)
        words, variables = project.command(root, rng)
        command = [*compiler.split(), *words, rng.choice(["-MD", "-MMD"]), "-o", "out.o"]

        bare = cc.bare(command, root, **variables)
        if bare.returncode == 0:
            expected, (target, read) = (root / "out.o").read_bytes(), read_depfile(root / "out.d")
            (root / "out.o").unlink()
            (root / "out.d").unlink()
        wrapped = cc.run(command, root, **variables)
        case = f"step {step}, {wrapped.outcome}: {command} with {variables} in {root}"
        assert wrapped.status == bare.returncode, case
        outcomes[wrapped.outcome] += 1
        if bare.returncode == 0:
            assert (root / "out.o").read_bytes() == expected, case
            written_target, listed = read_depfile(root / "out.d")
            assert written_target == target, case
            assert listed >= read, case
            history.append(project)

    # A wrapper that stored nothing would pass all of the above.
    print(outcomes)
    assert min(outcomes["hit"], outcomes["stored"]) >= outcomes.total() / 10, outcomes
    assert outcomes["bypassed"] <= outcomes.total() / 10, outcomes
