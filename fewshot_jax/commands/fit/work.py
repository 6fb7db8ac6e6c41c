"""What `fewshot fit` does once its flags are read."""

import argparse

import jax

from fewshot_jax.commands.fit import collectives, program, summary, topology
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import devices

_REMEDIES = {
    "training": "Use more chips, lower train.micro_batch or train.queries",
    "evaluation": "Lower eval.batch_size, eval.shots, eval.queries or eval.scales",
}


def run(options: argparse.Namespace, settings: Settings) -> None:
    chips = topology.describe(options.topology)
    mesh, capacity = devices.make_mesh(chips), topology.capacity(chips[0])
    steps = program.steps(settings, mesh, chips[0].platform, lambda f: f.lower, capacity)
    print(summary.table(summary.machine(chips)))
    for name, step in steps.items():
        print(f"\nThe {name} step\n{summary.table(summary.plan(step))}", flush=True)
        refusal = (
            f"{options.config} does not fit on {options.topology} in {name}. {_REMEDIES[name]}, "
            "or set dtype=bfloat16."
        )
        compiled = [_compile(lowered, refusal) for lowered, _ in step.programs]
        hlo = "\n".join(each.as_text() or "" for each in compiled)
        if options.hlo and name == "training":
            options.hlo.write_text(hlo, encoding="utf-8")

        uses = map(summary.needs, compiled, (idle for _, idle in step.programs))
        needs = max(uses, key=lambda n: sum(n.values()))
        print(summary.table(summary.memory(needs, capacity)))
        require(sum(needs.values()) <= capacity, refusal)  # The compiler knows of no idle state.
        print("\nOn each device in a step, with the body of each loop counted once:")
        print(summary.table(summary.work(compiled) + summary.traffic(collectives.find(hlo))))
    print(f"\n{options.config} fits on {options.topology}. It was compiled, not run.")


def _compile(lowered: jax.stages.Lowered, refusal: str) -> jax.stages.Compiled:
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "RESOURCE_EXHAUSTED":
            raise
        figure = str(error).splitlines()[0]  # The rest lists every buffer.
        raise InputError(f"{refusal}\n  {figure}") from None
