"""Says whether the plug-ins fit the packages that are installed here. Exits with 1 if not."""

import argparse
import importlib.metadata
import importlib.util
import itertools
import sys

import kerncache
from kerncache._hooks.registry import MODULES_BY_TRIGGER, load_hooks


def main() -> int:
    argparse.ArgumentParser(prog="python -m kerncache", description=__doc__).parse_args()
    print(f"kerncache {kerncache.__version__} in {sys.executable}")
    misfits = []
    for package, triggers in itertools.groupby(MODULES_BY_TRIGGER, lambda t: t.partition(".")[0]):
        if importlib.util.find_spec(package) is None:
            print(f"{package}: absent")
            continue
        print(f"{package} {_version(package)}")
        for hook in itertools.chain.from_iterable(map(load_hooks, triggers)):
            if hook.needs:
                print(f"  {hook.name:<28}needs {hook.needs}")
                continue
            problem = hook.find_problem()
            print(f"  {hook.name:<28}{f'OFF: {problem}' if problem else 'ok'}")
            if problem:
                misfits.append(package)
    if misfits:
        print(
            "Workers will run, but make for themselves what is marked OFF. To mend this, upgrade"
            f" kerncache, or install a release of {' and '.join(sorted(set(misfits)))} that its"
            " docs/workers.md lists."
        )
    return 1 if misfits else 0


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


if __name__ == "__main__":
    sys.exit(main())
