"""`fewshot convert`: turns a checkpoint of a method's released code into a model folder."""

from collections.abc import Sequence

from fewshot_jax.errors import require
from fewshot_jax.runtime.terminal import Parser, local_path


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="fewshot convert", description="Converts the authors' weights.")
    parser.add_argument(
        "checkpoint",
        type=local_path,
        metavar="CHECKPOINT",
        help="best_model.pt, model_best.pth, or a .safetensors file with their names",
    )
    parser.add_argument("--out", type=local_path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--splits", metavar="DIR", help="the published lists, in place of FSS-1000's download"
    )
    options = parser.parse_args(arguments)
    checkpoint, out = options.checkpoint, options.out
    require(
        not out.exists() or (out.is_dir() and not any(out.iterdir())),
        f"{out} already exists. Pass a new or empty folder as --out.",
    )
    require(
        checkpoint.is_file(),
        f"{checkpoint} is not a file. Give the checkpoint, such as best_model.pt.",
    )

    from fewshot_jax.commands.convert import work

    work.run(checkpoint, out, options.splits)
