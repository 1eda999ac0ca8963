"""A worker that compiles small JAX programs, and reports what each executable says of itself."""

import argparse
import json
import re

import jax
import numpy

LAYER = """
import jax

def step(x):
    with jax.named_scope(SCOPE):
        return jax.numpy.sin(x * 2)
"""


def compile_layer(path, scope="encoder", line=0, **options):
    namespace = {"SCOPE": scope}
    exec(compile("\n" * line + LAYER, path, "exec"), namespace)
    compiled = jax.jit(namespace["step"]).lower(1.0).compile(options)
    return [float(compiled(1.0)), *locations(compiled.as_text())]


def locations(text):
    """Each operation's name, file and place in it. XLA numbers its tables in no fixed order."""
    files = dict(re.findall(r'^(\d+) "(/.*)"$', text, re.MULTILINE))
    places = re.findall(
        r"^(\d+) {file_name_id=(\d+) function_name_id=\d+ (.*)}", text, re.MULTILINE
    )
    places = {number: f"{files[file]} {place}" for number, file, place in places}
    frames = dict(re.findall(r"^(\d+) {file_location_id=(\d+)", text, re.MULTILINE))
    operations = re.findall(r'op_name="([^"]*)" stack_frame_id=(\d+)', text)
    return [*files.values(), *(f"{name} {places[frames[frame]]}" for name, frame in operations)]


def compile_inspected():
    seen = []

    def step(x):
        jax.debug.inspect_array_sharding(x, callback=seen.append)
        return x + 1

    halves = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
    jax.jit(step, in_shardings=halves)(numpy.ones(2))
    return len(seen)


def compile_with_pass():
    from jax.extend.xla import register_hlo_module_transformation

    seen = []
    register_hlo_module_transformation(seen.append, name="watch")
    compile_layer("/checkout/model.py")
    return len(seen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", type=json.loads, help="arguments of compile_layer")
    parser.add_argument("--python", action="store_true", help="have the compiler run Python too")
    args = parser.parse_args()

    jax.config.update("jax_num_cpu_devices", 2)
    report = {"layers": [compile_layer(**each) for each in args.layers]}
    if args.python:
        report |= {"inspected": compile_inspected(), "passes": compile_with_pass()}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
