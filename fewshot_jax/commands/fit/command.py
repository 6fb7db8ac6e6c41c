"""`fewshot fit`: compiles a config's steps for a TPU topology, and prints what they need."""

from collections.abc import Sequence

import jax

from fewshot_jax.commands.fit import collectives, program, summary, topology
from fewshot_jax.config import flags, resolve
from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import devices
from fewshot_jax.runtime.terminal import Parser, local_path

_REMEDIES = {
    "training": "Use more chips, lower train.micro_batch or train.queries",
    "evaluation": "Lower eval.batch_size, eval.shots, eval.queries or eval.scales",
}


def main(arguments: Sequence[str]) -> None:
    options, rest = _parser().parse_known_args(arguments)
    config = flags.load_config(options.config, options.method)
    require(
        options.method in (None, config.method),
        f"{options.config} is a config of {config.method}. Leave --method out.",
    )
    config.update_from_flattened_dict(flags.parse_overrides(config, rest))
    settings = resolve(config)
    if options.hlo:  # A bad path should fail before the minutes of compiling.
        require(not options.hlo.is_dir(), f"--hlo={options.hlo} is a folder. Name a file.")
        options.hlo.parent.mkdir(parents=True, exist_ok=True)

    chips = topology.describe(options.topology)
    steps = program.steps(settings, devices.make_mesh(chips), chips[0].platform, lambda f: f.lower)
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
        needs, capacity = max(uses, key=lambda n: sum(n.values())), topology.capacity(chips[0])
        print(summary.table(summary.memory(needs, capacity)))
        require(sum(needs.values()) <= capacity, refusal)  # The compiler knows of no idle state.
        print("\nOn each device in a step, with the body of each loop counted once:")
        print(summary.table(summary.work(compiled) + summary.traffic(collectives.find(hlo))))
    print(f"\n{options.config} fits on {options.topology}. It was compiled, not run.")


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot fit",
        description="Compiles a config's training and evaluation steps for a TPU topology, and "
        "prints their memory, FLOPs and collectives. It needs no TPU, data or weights. A full-size "
        "step takes minutes.",
        epilog="--config.KEY=VALUE sets any key of the config: see docs/configuration.md.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a file, or the name of a shipped config")
    parser.add_argument("--topology", required=True, help="GENERATION:GRID, such as v5e:4x4")
    parser.add_argument("--method", help="for a config that serves several, such as custom")
    parser.add_argument("--hlo", type=local_path, metavar="FILE", help="keeps the training program")
    return parser


def _compile(lowered: jax.stages.Lowered, refusal: str) -> jax.stages.Compiled:
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "RESOURCE_EXHAUSTED":
            raise
        figure = str(error).splitlines()[0]  # The rest lists every buffer.
        raise InputError(f"{refusal}\n  {figure}") from None
