"""Names a tool's build by its files and patches, since an edit leaves its version as it was."""

import dataclasses
import functools
import re
import sys
from typing import Any

from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import users_code_in
from kerncache._dependencies.patches import Patches, Rules
from kerncache._hashing import config_hash
from kerncache._hooks import imports
from kerncache._report import warn_on_error
from kerncache._session import digests
from kerncache._tools.torch import internals

_CODE = re.compile(r"\.(py|so[.\d]*)$")


class Package:
    """Make it as the package's import ends, while the files are still those that were loaded.

    They are read only if the job compiles, and no earlier job has read them.
    """

    def __init__(self, name: str, *more_folders: str) -> None:
        self._name = name
        self._files: dict[str, str] = {}  # Each with its path in the package.
        for root in (*sys.modules[name].__path__, *more_folders):
            for path in filter(_CODE.search, digests.files_of_package(root)):
                self._files.setdefault(path, path.removeprefix(root))
        self._stamps = digests.stamps_of(self._files)

    @functools.cached_property
    def build(self) -> str:
        """Its version, and a digest of its Python and libraries. Raises UncheckableError."""
        digest = digests.recall(self._name, self._files.keys, self._read, self._stamps)
        return f"{getattr(sys.modules[self._name], '__version__', '')} {digest.decode()}"

    def _read(self) -> bytes:
        self._refuse_if_changed()
        present = filter(self._stamps.get, self._stamps)
        contents = sorted((self._files[path], digests.of_file(path)) for path in present)
        self._refuse_if_changed()
        return config_hash(contents)[:16].encode()

    def _refuse_if_changed(self) -> None:
        if digests.stamps_of(self._files) != self._stamps:
            raise UncheckableError(f"the files of {self._name} have changed since its import")


def follow_patches(rules: Rules) -> Patches:
    """Call it as the package's import ends."""
    is_late = imports.was_imported_unseen(rules.package)
    if "torch._C" in sys.modules:
        rules = dataclasses.replace(rules, version_of=_version_of_dicts())
    patches = Patches(rules, is_late)
    imports.around_imports(rules.package, patches.own_changes)

    def use_torchs_versions() -> None:
        with warn_on_error("looking for patches"):
            patches.use_versions(_version_of_dicts())

    if "torch._C" not in sys.modules:
        imports.when_imported("torch", use_torchs_versions)
    return patches


def _version_of_dicts() -> Any:
    """It is many times quicker than comparing each dict with a copy."""
    return internals.C._dynamo.guards.dict_version


def changes(patches: Patches) -> list[tuple[str, object]]:
    """Without those of vLLM's monitor, which only logs each compile while the engine serves."""

    def is_monitor(value: object) -> bool:
        return {_home(each) for each in users_code_in(value)} == {"vllm.utils.jit_monitor"}

    return [(each.place, each.value) for each in patches.find() if not is_monitor(each.value)]


def _home(code: Any) -> str:
    return str(code.__module__ if isinstance(code, type) else code.__globals__.get("__name__"))
