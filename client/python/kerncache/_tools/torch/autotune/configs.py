"""Compiles a kernel's configs side by side, in Inductor's subprocesses.

Inductor compiles them one after the other, so a graph ends up waiting for its last few kernels
while most cores idle. Triton releases the GIL for most of a compile.
"""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._tools.torch import compiles, internals

_MAX_THREADS = 4


@internals.CONFIGS_IN_THREADS.wraps("_precompile_worker", only_if=compiles.is_subprocess)
def _compile_configs(original: Function, self: Any) -> Any:
    if self.compile_results or len(self.configs or ()) < 2 or self.device_props.type != "cuda":
        return original(self)
    internals.triton_helpers.set_driver_to_gpu()  # Or each thread would load the driver.
    compile_config = self._precompile_config
    with ThreadPoolExecutor(_MAX_THREADS) as threads:
        # Newer releases of torch keep their settings in context variables.
        futures = {
            id(config): threads.submit(contextvars.copy_context().run, compile_config, config)
            for config in self.configs
        }

    def take(config: Any) -> Any:
        """A failure is repeated here, so that threads are never its cause."""
        future = futures[id(config)]
        return compile_config(config) if future.exception() else future.result()

    self._precompile_config = take
    try:
        return original(self)
    finally:
        del self._precompile_config
