import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from fewshot_jax.commands import cli
from fewshot_jax.commands.compare import command, entries, published, runs
from fewshot_jax.commands.compare.tables import DIFFERENCE, MEASURED, PUBLISHED
from fewshot_jax.config import flags, resolve
from fewshot_jax.errors import InputError
from fewshot_jax.evaluation import intervals, report
from fewshot_jax.models import model_folder
from tests.fewshot_jax.commands.compare.workdirs import (
    NAMES,
    OTHER,
    SETTINGS,
    compare,
    lines,
    make,
    miou,
    read_csv,
)


def test_four_folds_make_one_row_beside_the_published_one():
    folds = [make(f"fold{f}", f) for f in range(4)]
    ours, theirs = compare(*reversed(folds)).lines
    assert ours.scores == dict(enumerate(map(miou, folds)))
    assert ours.mean == pytest.approx(np.mean([*map(miou, folds)]))
    assert not ours.partial
    assert (theirs.kind, theirs.mean, theirs.interval) == (PUBLISHED, 67.9, None)
    assert theirs.scores == {0: 70.0, 1: 72.5, 2: 64.8, 3: 64.2}
    # Four independent folds halve the interval.
    width = np.mean([np.ptp(compare(fold).lines[0].interval) for fold in folds])
    assert np.ptp(ours.interval) == pytest.approx(width / 2, rel=0.2)


def test_a_mean_over_some_folds_is_marked_and_has_no_published_mean():
    table = compare(make("a", 0), make("b", 2))
    ours, theirs = table.lines
    assert (table.folds, ours.partial) == ([0, 1, 2, 3], True)
    assert (theirs.scores, theirs.mean) == ({0: 70.0, 2: 64.8}, None)
    assert any("not comparable" in note for note in table.notes)


def test_fss_has_no_folds_and_its_own_table(capsys):
    fss = make("fss", benchmark="fss")
    table = compare(fss)
    assert (table.folds, table.lines[0].partial, table.lines[1].mean) == ([], False, 90.3)
    command.main([str(fss), str(make("voc"))])
    first, second = capsys.readouterr().out.split("mIoU on ")[1:]
    assert ("Fold" in first, "Fold" in second) == (False, True)


@pytest.mark.parametrize(
    "change",
    [
        {"published": False},
        {"shots": 2},
        {"benchmark": "coco"},
        {"top": {"backbone": "tiny"}},
        {"top": {"method": "taft", "backbone": "resnet50"}},
    ],
)
def test_no_published_figure_without_an_exact_counterpart(change):
    assert lines(compare(make("a", **change)), PUBLISHED) == []


def test_a_last_checkpoint_is_told_apart_from_the_published_choice():
    note = (
        "A: unlike the published figure in checkpoint: last here, best on the test classes there."
    )
    assert note in compare(make("last", checkpoint="last")).notes
    assert not any("unlike" in note for note in compare(make("best")).notes)


def test_published_folds_average_to_their_mean():
    figures = [f for by_shots in published.FIGURES.values() for f in by_shots.values() if f.folds]
    assert [np.mean(f.folds) for f in figures] == pytest.approx([f.mean for f in figures], abs=0.1)


def test_a_paired_difference_is_sure_where_the_two_intervals_overlap():
    base = [make(f"a{f}", f) for f in range(2)]
    better = [make(f"b{f}", f, gain=1 + 2 * f, top={"settings": OTHER}) for f in range(2)]
    table = compare(*base, *better)
    (a, b), (difference,) = lines(table, MEASURED), lines(table, DIFFERENCE)
    assert b.interval[0] < a.interval[1]
    assert (difference.label, difference.scores) == ("B − A", pytest.approx({0: 1, 1: 3}))
    assert difference.interval == pytest.approx((2, 2))


def test_too_few_pictures_have_no_interval_and_a_note(monkeypatch):
    monkeypatch.setattr(intervals, "MIN_QUERIES", 61)
    table = compare(make("a"), make("b", gain=1, top={"settings": OTHER}))
    assert [line.interval for line in table.lines] == [None] * 4
    assert "A score on under 61 query pictures has no interval." in table.notes


def test_only_folds_with_the_same_episodes_are_paired():
    other = {"settings": OTHER}
    a, b0 = [make("a0", 0), make("a1", 1)], make("b0", 0, top=other)
    b1 = make("b1", 1, support="another", top=other)
    table = compare(*a, b0, b1)
    assert [[*line.scores] for line in lines(table, DIFFERENCE)] == [[0]]
    assert "B: not paired with A in fold 1, which met different episodes." in table.notes
    assert lines(compare(a[1], b1), DIFFERENCE) == []


def test_data_sets_whose_names_agree_are_not_paired():
    table = compare(make("a"), make("b", top={"data": "d2"}))
    assert lines(table, DIFFERENCE) == []
    assert "B: not paired with A, which met other pictures or labels." in table.notes


def as_version_1(workdir):
    saved = json.loads((workdir / "report.json").read_text()) | {"format_version": 1}
    del saved["data"]
    for key in ("pictures", "seen_pictures", "arithmetic", "adjusted", "data_set"):
        del saved["protocol"][key]
    (workdir / "report.json").write_text(json.dumps(saved))
    return workdir


def test_a_report_without_a_digest_is_paired_by_its_masks_areas():
    old, new = as_version_1(make("old")), make("new", gain=2)
    table = compare(old, new)
    assert lines(table, DIFFERENCE)[0].mean == pytest.approx(2)
    assert any("A: paired by names and label sizes" in note for note in table.notes)
    assert any("A: the device is not recorded" in note for note in table.notes)
    cut(new / "reports/0001.jsonl", lambda rows: rows.replace(b'"fn": ', b'"fn": 1'))
    assert lines(compare(old, new), DIFFERENCE) == []


def test_a_rounded_score_stands_beside_the_published_one_and_says_so():
    rounded = make("new", published=False, deviations=report.rounding("bfloat16"))
    for workdir in (rounded, as_version_1(make("old", dtype="bfloat16"))):
        table = compare(workdir)
        assert lines(table, PUBLISHED)
        assert any("not on the published protocol: computed in bfloat16" in n for n in table.notes)


def test_no_file_says_where_the_runs_lie(tmp_path):
    paths = [make("secret/x/run"), make("secret/y/run"), make("secret/z") / "reports/0001.json"]
    command.main([*(str(path.absolute()) for path in paths), "--out", "out"])
    for name in ("comparison.md", "comparison.csv"):
        text = (tmp_path / "out" / name).read_text()
        assert "secret" not in text
        for told in ("A is x/run (", "B is y/run (", "C is z/reports/0001.json ("):
            assert told in text


@pytest.mark.parametrize("settings", [SETTINGS, None])
def test_two_runs_of_one_fold_both_show(settings):
    top = {"settings": settings}
    a, b = make("a", top=top), make("b", gain=5, top=top)
    table = compare(a, b, a / "report.json", a)
    assert [line.mean for line in lines(table, MEASURED)] == [miou(a), miou(b)]
    assert any("same settings" in note for note in table.notes)


@pytest.mark.parametrize(
    "change",
    [
        {"top": {"settings": OTHER}},
        {"top": {"method": "taft"}},
        {"top": {"backbone": "resnet50"}},
        {"checkpoint": "last"},
        {"seen_classes": ["cat"]},
    ],
)
def test_folds_of_different_experiments_are_not_averaged(change):
    assert len(lines(compare(make("a", 0), make("b", 1, **change)), MEASURED)) == 2


def test_it_says_how_protocols_differ():
    b = make("b", shots=5, published=False, deviations=["the episodes come from a file"])
    notes = compare(make("a"), b).notes
    assert [note for note in notes if "rotocol" in note] == [
        "Protocols differ in shots: 1 in A; 5 in B.",
        "B: not on the published protocol: the episodes come from a file.",
    ]


def test_an_earlier_report_of_a_workdir_can_be_named():
    earlier = miou(make("a"))
    workdir = make("a", gain=5)
    table = compare(workdir / "reports/0001.json", workdir)
    assert [line.mean for line in lines(table, MEASURED)] == pytest.approx([earlier, earlier + 5])


def test_every_format_keeps_names_as_text_and_inputs_as_they_were(capsys):
    deviation = f"the model was trained on the test classes {', '.join(NAMES[:5])}"
    a = make("[red]a", classes=NAMES, top={"method": "$x_$"}, deviations=[deviation])
    b = make("=b", classes=NAMES, gain=-2)
    before = {path: path.read_bytes() for path in a.rglob("*") if path.is_file()}
    cli.main(["compare", str(a), "--out", str(a), str(b)])
    assert {path: path.read_bytes() for path in before} == before

    terminal = capsys.readouterr().out
    for text in (deviation, "A is [red]a", f"{miou(a):.1f}", "-2.0 to -2.0"):
        assert text in terminal

    tokens = MarkdownIt("js-default").parse((a / "comparison.md").read_text())
    spans = [span for token in tokens for span in token.children or []]
    assert {span.type for span in spans} == {"text"}
    assert {*NAMES[:5], r"-2\x1b[31m\nb", "Measured: A: $x_$ resnet101 1-shot"} <= {
        s.content for s in spans
    }

    classes = [row["class"] for row in read_csv(a / "per_class.csv")][::2]
    assert classes == [f"'{name}" if name[0] in "=@-" else name for name in NAMES]
    rows = read_csv(a / "comparison.csv")
    assert [row["kind"] for row in rows[:5]] == [MEASURED, MEASURED, PUBLISHED, DIFFERENCE, "Note"]
    assert [float(rows[i]["fold 0"]) for i in (0, 2, 3)] == pytest.approx([miou(a), 70, -2])
    assert (rows[0]["fold 1"], rows[0]["all folds"]) == ("", "no")

    # Read as mathtext, two of the names would have raised. Both runs' colours are in the plot.
    with Image.open(a / "per_class.png") as png:
        colours = {colour for _, colour in png.convert("RGB").getcolors(2**24)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours


def cut(path, keep):
    path.write_bytes(keep(path.read_bytes()))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda a: (a / "report.json").unlink(), "has no report.json"),
        (lambda a: cut(a / "report.json", lambda b: b[:99]), "is damaged"),
        (lambda a: cut(a / "report.json", lambda b: b.replace(b'"miou"', b'"x"')), "neither"),
        (lambda a: cut(a / "report.json", lambda b: b.replace(b'"shots"', b'"k"')), "shots"),
        (lambda a: cut(a / "report.json", lambda b: b"[" * 9999), "nested past the limit"),
        (lambda a: cut(a / "reports/0001.jsonl", lambda b: b"[" * 9999), "nested past the limit"),
        (lambda a: shutil.rmtree(a / "reports"), "are missing"),
        (lambda a: cut(a / "reports/0001.jsonl", lambda b: b[:-9]), "is damaged"),
        (lambda a: cut(a / "reports/0001.jsonl", lambda b: b.split(b"\n")[0]), "1 of 60 episodes"),
    ],
)
def test_a_damaged_workdir_is_named_and_nothing_is_written(tmp_path, damage, cause):
    good, bad = make("good"), make("bad")
    damage(bad)
    with pytest.raises(InputError, match=f"bad.*{cause}"):
        command.main([str(good), str(bad), "--out", "out"])
    assert not (tmp_path / "out").exists()


def test_an_edited_file_is_replaced_only_on_request(tmp_path):
    arguments, edited = [str(make("a")), "--out", "out"], tmp_path / "out/comparison.md"
    command.main(arguments)
    written = edited.read_text()
    edited.write_text("My own words.")
    with pytest.raises(InputError, match="would be lost"):
        command.main(arguments)
    assert edited.read_text() == "My own words."
    command.main([*arguments, "--overwrite"])
    assert edited.read_text() == written


def test_out_cannot_be_a_file():
    with pytest.raises(InputError, match="is a file"):
        command.main([str(make("a")), "--out", "a/report.json"])


@pytest.mark.slow
def test_it_imports_neither_a_method_nor_the_data_stack():
    code = "import sys, fewshot_jax.commands.compare.work; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fewshot_jax.commands.compare.runs" in modules
    assert not {"vat_jax", "taft_jax", "grain", "tensorflow_datasets", "orbax"} & {*modules}


def test_a_new_key_splits_no_row_while_it_has_the_value_that_older_runs_stand_for():
    today = model_folder.experiment(resolve(flags.load_config("pascal")))
    older = {k: v for k, v in today.items() if k not in ("data.zoom", "model.aggregator")}
    paths = [
        make("older", 0, top={"settings": older}),
        make("today", 1, top={"settings": today | {"fold": 1}}, tiles=1),
        make("zoomed", 2, top={"settings": today | {"data.zoom": 0.1}}),
        make("linear", 3, top={"settings": today | {"model.aggregator": "linear"}}),
    ]
    assert [entry.folds for entry in entries.gather(runs.read_all(paths))] == [[0, 1], [2], [3]]
