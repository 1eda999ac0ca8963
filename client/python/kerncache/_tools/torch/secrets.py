"""Keeps environment variables out of compiled graphs.

Inductor stores with each graph a script that reproduces its compile. That sets every variable whose
name has TORCH, DYNAMO, INDUCTOR or TRITON in it, DYNAMODB_SECRET_KEY among them.
"""

from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._tools.torch import internals


@internals.SECRETS.wraps("generate_env_vars_string")
def _list_variables(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    # With these, the job's owner has asked for the script, and no graph is shared.
    if internals.inductor_config.trace.enabled or internals.dynamo_config.repro_after:
        return original(*args, **kwargs)
    return "# kerncache has left out the environment variables.\nimport os\n"
