"""Says whether each feature works with the installed packages. Exits with 1 if not."""

import argparse
import importlib
import importlib.util
import sys

import kerncache
from kerncache import _settings
from kerncache._hooks import registry
from kerncache._hooks.wrapping import Hook
from kerncache._report import log


def main() -> int:
    variables = (f"  {each.name:<28}{each.help}" for each in _settings.TABLE if each.help)
    argparse.ArgumentParser(
        prog="python -m kerncache",
        description=__doc__,
        epilog="\n".join(["variables:", *variables]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    ).parse_args()
    print(f"kerncache {kerncache.__version__} in {sys.executable}")
    log.disabled = True  # The rows say it all.
    _settings.SKIP_TRACING.export("1")
    registry.install()
    packages = dict.fromkeys(each.partition(".")[0] for each in registry.MODULES_BY_TRIGGER)
    misfits = [package for package in packages if not _report_on(package)]
    if misfits:
        print(
            "Workers will run, but make for themselves what is marked OFF. To mend this, upgrade"
            f" kerncache, or install a release of {' and '.join(misfits)} that its"
            " docs/workers.md lists."
        )
    return 1 if misfits else 0


def _report_on(package: str) -> bool:
    if importlib.util.find_spec(package) is None:
        print(f"{package}: absent")
        return True
    try:
        print(package, getattr(importlib.import_module(package), "__version__", ""))
        for trigger in registry.MODULES_BY_TRIGGER:
            if trigger.startswith(f"{package}."):
                importlib.import_module(trigger)
    except Exception as error:
        print(f"  OFF: {package} cannot be imported: {error}")
        return False
    verdicts = {hook: verdict(hook) for hook in Hook.all if hook.package == package}
    if package == "torch":
        from kerncache._tools.torch import trials

        verdicts |= trials.run([hook for hook, text in verdicts.items() if text == "ok"])
    for hook, text in verdicts.items():
        print(f"  {hook.name:<27} {text}")
    return not any(text.startswith("OFF") for text in verdicts.values())


def verdict(hook: Hook) -> str:
    if lacking := hook.lacks():
        return f"needs {lacking}"
    if problem := hook.find_problem():
        return f"OFF: {problem}"
    unfit = next((each for each in hook.needs if not each.fits()), None)
    return f"OFF: it needs {unfit.name}" if unfit else "ok"


if __name__ == "__main__":
    sys.exit(main())
