"""Tables for a paper. They need the packages booktabs and graphicx."""

import re
from collections.abc import Sequence

from fewshot_jax.commands.compare import grids
from fewshot_jax.commands.compare.grids import Grid
from fewshot_jax.commands.compare.tables import Table
from fewshot_jax.runtime.text import nfc, printable

_SPELT = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # After `\\`, they would be its arguments.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"\dag{}",
}
# What pdfLaTeX's default fonts have, besides ASCII.
_LATIN = re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĆćČčĎďĚěĞğİıŁłŃńŇňŐőŒœŘřŚśŞşŠšŤťŮůŰűŹźŻżŽž]")


def document(tables: Sequence[Table]) -> str:
    every = [*grids.overview(tables), *map(grids.of_table, tables)]
    return "\n\n".join(
        [r"% \input this file. It needs \usepackage{booktabs,graphicx}.", *map(_table, every), ""]
    )


def escape(text: str) -> str:
    """Doubled hyphens, quotes and commas are kept from joining into other signs."""
    parts = re.split(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)", nfc(printable(text)))
    return "{}".join("".join(map(_character, part)) for part in parts)


def _character(char: str) -> str:
    """pdfLaTeX would stop at another script, so there it gets the character's number."""
    if char in _SPELT or _LATIN.match(char):
        return _SPELT.get(char, char)
    return rf"\ifdefined\Umathcode {char}\else U+{ord(char):04X}\fi{{}}"


def _table(grid: Grid) -> str:
    columns = len(grid.headings)
    body = []
    for kind, rows in grid.sections.items():
        heading = rf"\multicolumn{{{columns}}}{{@{{}}l}}{{\emph{{{kind}}}}} \\"
        body += [r"\midrule", *[heading] * (len(grid.sections) > 1), *map(_row, rows)]
    return "\n".join(
        [
            r"\begin{table*}",
            rf"\caption{{{escape(grid.title)}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # Only shrinks.
            rf"\begin{{tabular}}{{@{{}}l{'r' * (columns - 1)}@{{}}}}",
            r"\toprule",
            _row(grid.headings),
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\par\smallskip\raggedright",
            *map(escape, grid.notes),
            r"\end{table*}",
        ]
    )


def _row(cells: Sequence[str]) -> str:
    label, *numbers = cells
    signed = (re.sub(r"(?<![^ ])-(?=\d+\.\d)", "−", cell) for cell in numbers)
    return " & ".join(map(escape, [label, *signed])) + r" \\"
