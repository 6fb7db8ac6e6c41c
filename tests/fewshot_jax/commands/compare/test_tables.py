import json
import warnings
from pathlib import Path

import pytest

from fewshot_jax.commands.compare import command, entries, formats, grids, latex, plot, runs, tables
from fewshot_jax.commands.compare.tables import DIFFERENCE, MEASURED
from fewshot_jax.evaluation import fonts, report
from fewshot_jax.matching import pck
from tests.fewshot_jax.commands.compare.workdirs import (
    OTHER,
    SETTINGS,
    compare,
    lines,
    make,
    read_csv,
    seeded,
)


def build(*paths):
    return tables.build(entries.gather(runs.read_all(paths)))


def own(name, folder, data_set, **more):
    return make(name, benchmark="custom", masks=f"{folder} (voc)", data_set=data_set, **more)


def test_each_set_of_data_has_its_own_table():
    paths = [own("a", "lungs", "1"), own("b", "cells", "2"), own("c", "cells", "3")]
    paths += [own("d", "copy", "1"), own("old", "lungs", "unknown", top={"settings": OTHER})]
    paths += [make("published"), make("made", data_set="4")]
    assert [(table.title, len(table.labels)) for table in build(*paths[:3], *paths[4:])] == [
        ("lungs", 2),
        ("cells 1", 1),
        ("cells 2", 1),
        ("pascal", 1),
        ("pascal (own lists)", 1),
    ]
    assert len(build(paths[0], paths[3])) == 1


def test_models_that_are_in_several_tables_get_an_overview():
    home, away = seeded("a", [0, 2]), own("b", "lungs", "1", gain=5)
    (grid,) = grids.overview(build(*home, away))
    assert grid.headings == ["mIoU", "pascal", "lungs"]
    mean = compare(*home).lines[0].mean
    assert grid.sections[MEASURED] == [
        ["vat resnet101 1-shot", f"{mean:.1f} ± 1.4", f"{mean + 4:.1f}"]
    ]
    assert grids.overview(build(*home, own("c", "lungs", "1", top={"weights": "other"}))) == []


def test_on_a_benchmark_without_folds_a_model_counts_under_its_own():
    tops = [{"settings": SETTINGS | {"fold": fold}} for fold in (1, 2)]
    paths = [make(f"a{i}", 0, 2 * i, top=top, benchmark="fss") for i, top in enumerate(tops)]
    row = compare(*paths).lines[0]
    assert ([*row.scores], row.scores[2] - row.scores[1]) == ([1, 2], pytest.approx(2))
    assert not row.partial


@pytest.mark.parametrize("folds", [[1], [0, 1, 2, 3]])
def test_on_a_benchmark_without_folds_an_untrained_method_meets_every_model(folds):
    plain = make("plain", top={"method": "prototype", "step": 0}, benchmark="isic")
    tops = {fold: {"settings": SETTINGS | {"fold": fold}} for fold in folds}
    trained = [make(f"a{f}", 0, 2 + f, top=top, benchmark="isic") for f, top in tops.items()]
    table = compare(plain, *trained)
    (difference,) = lines(table, DIFFERENCE)
    assert difference.scores == pytest.approx({fold: 2 + fold for fold in folds})
    assert table.lines[0].interval == pytest.approx(compare(plain).lines[0].interval)
    assert not any(line.partial for line in table.lines)
    assert table.origins[0] == "A is plain (weights 0f3a)."


def test_a_workdirs_stray_bytes_are_spelt_out_in_the_csv():
    assert rb"caf\udce9" in formats.scores_csv([compare(make("caf\udce9"))])


def told(*paths):
    return [label.partition("-shot")[2].removeprefix(", ") for label in compare(*paths).labels]


def test_rows_are_labelled_by_the_keys_in_which_they_differ():
    base, deeper = make("base"), make("deeper", top={"settings": OTHER})
    zoomed = make("zoomed", top={"settings": SETTINGS | {"data.zoom": 0.5}})
    assert told(base, deeper) == ["model.depth=1", "model.depth=2"]
    assert told(base, deeper, zoomed) == ["", "model.depth=2", "data.zoom=0.5"]
    assert told(base, make("taft", top={"method": "taft", "settings": OTHER})) == ["", ""]
    assert told(base, make("adjusted", adjusted={"model.depth": 3}))[1] == "model.depth=3"
    assert told(base, make("longer", top={"step": 20})) == ["step=9", "step=20"]
    assert told(base, make("larger", image_size=600))[1] == "eval.image_size=600"


def test_a_note_has_the_keys_that_a_label_has_no_room_for():
    wide = [{"settings": SETTINGS | {f"model.{key}": i for key in "abcde"}} for i in (1, 2)]
    table = compare(make("a", top=wide[0]), make("b", top=wide[1]))
    assert table.labels[1].endswith("model.a=2, model.b=2, model.c=2, and 2 more")
    assert "model.e=2" in table.origins[1]


@pytest.mark.slow
def test_forty_runs_give_a_table(capsys):
    tops = [{"settings": SETTINGS | {"model.depth": i}} for i in range(40)]
    paths = [make(f"r{i}", support="st"[i % 2], top=top) for i, top in enumerate(tops)]
    table = compare(*paths)
    differences = [line.label for line in lines(table, DIFFERENCE)]
    assert (len(differences), differences[:2], len(table.notes)) == (38, ["C − A", "D − B"], 4)
    command.main([*map(str, paths)])
    assert len(capsys.readouterr().out.splitlines()) < 140


def test_dice_size_and_speed_are_shown_where_reports_have_them(capsys):
    def cost(seconds):
        timing = {"seconds_per_episode": seconds, "device": "cpu", "devices": 1, "batch_size": 2}
        return {"parameters": {"trained": 410_000, "frozen": 23_500_000}, "timing": timing}

    folds = [make(f"a{f}", f, top=cost(x) | {"dice": 50 + f}) for f, x in enumerate([0.2, 9, 0.3])]
    table = compare(*folds, make("b", top={"settings": OTHER, "dice": None}))
    grid = grids.of_table(table)
    assert grid.headings[-4:] == [*grids.ASIDES]
    assert [row[-4:] for row in grid.sections[MEASURED]] == [
        ["51.0", "23.9M", "410k", "0.3"],
        ["–"] * 4,
    ]
    assert "A: timed on 1 × cpu, at a batch size of 2." in table.notes
    assert "Parameters" not in grids.of_table(compare(make("c"))).headings
    command.main([*map(str, folds)])  # Too wide for one table, and no number may be folded.
    assert {"23.9M", "410k", "s/episode", "Parameters"} <= {*capsys.readouterr().out.split()}


def matched(name, gain, alpha=0.1, version=2):
    rows = [
        {"episode": i, "class": i % 2, "source": f"s{i}", "target": f"t{i}", "points": 10}
        | {"correct": [i % 7 + gain], "identity": [0]}
        for i in range(30)
    ]
    protocol = {"published": True, "deviations": [], "benchmark": "spair", "episodes": 30}
    protocol |= {"length": "box", "alphas": [alpha], "dtype": "float32", "precision": "default"}
    content = {"method": "vat_matching", "backbone": "resnet101", "step": 5, "weights": name}
    if version == 2:
        protocol |= {"arithmetic": "float32", "seen_classes": [], "seen_pictures": 0}
        protocol |= {"pictures": "unknown", "adjusted": {}}
        content |= {"settings": OTHER, "data": "d1"}
    content |= pck.summarise(rows, {0: "cat", 1: "dog"}, [alpha]) | {"protocol": protocol}
    saved = report.write(Path(name), content, rows, b"")
    whole = {"format": "report", "format_version": version, **saved}
    Path(name, "report.json").write_text(json.dumps(whole))
    return Path(name), content["pck"]


@pytest.mark.parametrize("version", [1, 2])
def test_matching_runs_are_compared_by_pck(version):
    (a, score), (b, _), (c, _) = (
        matched("a", 0, version=version),
        matched("b", 2),
        matched("c", 0, 0.05),
    )
    first, second = build(a, b, c)
    assert (first.measure, first.folds, second.measure) == ("PCK at 0.1", [], "PCK at 0.05")
    assert [line.mean for line in first.lines] == pytest.approx([score, score + 20, 20])
    assert first.lines[2].interval == pytest.approx((20, 20))
    assert first.labels[0] == "A: vat_matching resnet101"


def test_latex_is_in_booktabs_and_the_csv_has_the_new_columns():
    a, b = seeded("a", [4, 6]), seeded("b", [0, 2], settings=SETTINGS | {"model.a_b": "5% & {x}"})
    command.main([*map(str, [*a, *b, matched("m", 0)[0]]), "--out=out"])
    text = Path("out/comparison.tex").read_text()
    for rule in ("toprule", "bottomrule", "begin{tabular}", "end{tabular}"):
        assert text.count(f"\\{rule}") == 2
    assert text.isascii()
    assert r"$\pm$ 1.4 & " in text
    assert "B $-$ A & $-$4.0 & " in text
    row = read_csv(Path("out/comparison.csv"))[0]
    assert (row["seeds"], row["data"], row["measure"]) == ("2", "pascal", "mIoU")
    assert float(row["deviation"]) == pytest.approx(2**0.5)
    last = read_csv(Path("out/per_class.csv"))[-1]
    assert (last["iou"], float(last["pck"])) == ("", pytest.approx(28.67, abs=0.01))


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("5% & a_b #1 {x} $", r"5\% \& a\_b \#1 \{x\} \$"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("^^5c~", r"\textasciicircum{}\textasciicircum{}5c\textasciitilde{}"),
        ("[1]*", "{[}1{]}{*}"),
        ("a---b''", "a-{}-{}-b'{}'"),
        ("a\n\nb", r"a\textbackslash{}n\textbackslash{}nb"),
        ("cafe\u0301", "café"),
        ("猫", r"\ifdefined\Umathcode 猫\else U+732B\fi{}"),
    ],
)
def test_latex_keeps_names_as_text(text, escaped):
    assert latex.escape(text) == escaped


def test_a_name_is_drawn_or_else_numbered_with_a_legend(capsys):
    """Matplotlib warns of each character that its font lacks."""
    names = ["кошка", "猫", "قطة", "बिल्ली", "\U0010fffd"]
    path = own("a", "数据\U0010fffd", "1", classes=names, top={"method": "\U0010fffd"})
    numbered = [f"class {i} is {n}" for i, n in enumerate(names, 1) if not fonts.find(n)]
    assert numbered[-3:] == ["class 3 is قطة", "class 4 is बिल्ली", f"class 5 is {names[4]}"]
    assert fonts.find(names[0]).family == "DejaVu Sans"
    with warnings.catch_warnings(action="error", category=UserWarning):
        command.main([str(path), "--out=out"])
    (legend,) = plot.legend(compare(path))
    assert legend.endswith(f"{'; '.join(numbered)}.")
    assert legend in capsys.readouterr().out
    assert legend in Path("out/comparison.md").read_text()
