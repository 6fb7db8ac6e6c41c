import argparse
import errno
import functools
import hashlib
import json
import pickle
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from fewshot_jax.commands import cli
from fewshot_jax.commands import convert as command
from fewshot_jax.commands.convert import converter, state_dicts
from fewshot_jax.commands.convert.converter import Origin
from fewshot_jax.data import pascal, published
from fewshot_jax.errors import InputError
from fewshot_jax.layers import resize
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.runtime import files
from tests.reference import recipe
from vat_jax import convert, released

REFERENCE = Path(recipe.__file__).parent
PASCAL = (0, 32, 16)
OURS = "hpn_learner.ours"
HSNET = "hpn_learner.encoder_layer4.0.conv1.bias"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(published, "URL", (tmp_path / "server").as_uri())


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def constants(case):
    """A released state dict in which each tensor holds one number of its own, at no cost."""
    shapes = json.loads((REFERENCE / f"{case}.shapes.json").read_text())
    return {name: np.broadcast_to(np.float32(i), s) for i, (name, s) in enumerate(shapes.items())}


def write_yaml(folder, **settings):
    settings = {
        "BACKBONE": "resnet50",
        "BENCHMARK": "pascal",
        "BSZ": 16,
        "FOLD": 2,
        "IMG_SIZE": 321,
        "LR": "5e-4",
        "MASK": "true",
        "MILESTONES": "null",
    } | settings
    lines = "".join(f"  {key}: {value}\n" for key, value in settings.items() if value is not None)
    (folder / "config.yaml").write_text(f"SYSTEM:\n  NUM_WORKERS: 8\nTRAIN:\n{lines}")
    return folder / "config.yaml"


def save_as_released(torch, path, state_dict, **options):
    """Saves all that the released training saves, after a real step, as if from a GPU."""
    parameter = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.AdamW([parameter])
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [100, 150], gamma=1.0)
    parameter.sum().backward()
    optimizer.step()
    scheduler.step()
    unused = {
        "backbone.bn1.num_batches_tracked": np.array(0),
        f"{OURS}.transformer.1.transformer.layer.blocks.1.attn_mask": np.full((2, 2), -100.0),
        f"{OURS}.transformer.1.transformer.layer.blocks.1.attn.relative_position_index": np.eye(
            2, dtype=int
        ),
    }
    weights = torch.nn.Module().state_dict()  # An OrderedDict with a `_metadata` attribute.
    weights.update({f"module.{k}": torch.tensor(v) for k, v in (state_dict | unused).items()})
    checkpoint = {
        "epoch": 7,
        "state_dict": weights,
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "val_miou": torch.tensor(67.6),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(checkpoint, path, **options)
    return path


def refusal(checkpoint, out):
    with pytest.raises(InputError) as caught:
        command.main([str(checkpoint), "--out", str(out)])
    assert not out.exists()
    return str(caught.value)


def test_a_released_checkpoint_becomes_a_model_folder(torch, tmp_path, capsys):
    state_dict = constants("pascal_resnet50")
    save_as_released(torch, tmp_path / "best_model.pt", state_dict)
    write_yaml(tmp_path)
    (out := tmp_path / "model").mkdir()
    cli.main(["convert", str(tmp_path / "best_model.pt"), "--out", str(out)])

    card = model_folder.read_card(locating.find(out))
    config = card.settings
    assert (config.backbone.name, config["model.decoder.appearance"]) == ("resnet50", PASCAL)
    assert (config.data.name, config.fold, config.image_size) == ("pascal", 2, 321)
    assert card.training_classes == [*pascal.CLASSES[:10], *pascal.CLASSES[15:]]
    assert (card.checkpoint, card.step) == ("best on the test classes", None)
    variables = model_folder.read_variables(out, methods.build(config), config)
    np.testing.assert_array_equal(
        variables.params["decoder"]["head1"]["bias"], state_dict[f"{OURS}.decoder.2.bias"]
    )
    assert "resnet50 for pascal, fold 2, at 321 pixels" in capsys.readouterr().out


def test_every_faulty_tensor_is_named(tmp_path):
    state_dict = constants("coco_resnet50")
    # Among them are the tensors that the architecture is read from.
    missing = ["backbone.layer3.5.conv1.weight", f"{OURS}.decoder.2.bias"]
    unexpected = ["backbone.layer3.22.conv1.weight", f"{OURS}.extra"]
    misshapen = f"{OURS}.swin_decoder.1.0.transformer.layers.0.blocks.0.norm1.weight"
    kept = {name: np.array(t) for name, t in state_dict.items() if name not in missing}
    added = {name: np.zeros(128, "f4") for name in [*unexpected, misshapen]}
    safetensors.numpy.save_file(kept | added, tmp_path / "vat.safetensors")

    faults = refusal(tmp_path / "vat.safetensors", tmp_path / "model").splitlines()[1:-1]
    assert {fault.strip() for fault in faults} == {
        *(f"missing: {name}" for name in missing),
        *(f"unexpected: {name}" for name in unexpected),
        f"misshapen: {misshapen} is (128,), not (96,)",
    }


@pytest.mark.parametrize(
    ("case", "origin"),
    [
        ("pascal_resnet50", Origin("pascal", None, 473)),
        ("coco_resnet50", Origin("coco", None, 417)),
        ("fss_resnet101", Origin("fss", 0, 473)),
    ],
)
def test_the_shapes_alone_give_the_backbone_and_benchmark(tmp_path, case, origin):
    backbone, appearance = converter.resnet(constants(case)), released.appearance(constants(case))
    assert backbone == case.split("_")[1]
    assert convert.find_origin(tmp_path / "config.yaml", backbone, appearance) == origin


@pytest.mark.parametrize("zipped", [True, False])
def test_both_torch_formats_are_read_and_refused_when_cut_short(torch, tmp_path, zipped):
    weights = {f"{OURS}.weight": np.arange(4000, dtype="f4")}
    path = tmp_path / "best_model.pt"
    save_as_released(torch, path, weights, _use_new_zipfile_serialization=zipped)
    whole = path.read_bytes()
    assert zipfile.is_zipfile(path) == zipped
    assert b"cuda:0" in whole
    np.testing.assert_array_equal(state_dicts.read(path)[f"{OURS}.weight"], np.arange(4000))

    for length in (0, 10, 300, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        assert "cut short" in refusal(path, tmp_path / "model")


def test_a_pickle_is_never_executed(torch, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "ran",)

    torch.save({"state_dict": MakesFolder()}, tmp_path / "best_model.pt")
    assert "would run code" in refusal(tmp_path / "best_model.pt", tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda torch: torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
        (lambda torch: torch.nn.Linear(2, 2).state_dict(), "VAT, whose names begin with"),
        (lambda torch: {"model": torch.nn.Linear(2, 2).state_dict()}, "no state_dict"),
        (lambda torch: dict.fromkeys([f"{OURS}.a", HSNET], torch.ones(2)), "of several"),
        (lambda torch: torch.ones(2), "no state_dict"),
        (lambda torch: {f"{OURS}.pos_embed": torch.ones(2)}, "missing: backbone.conv1.weight"),
        (lambda torch: {f"{OURS}.bias": torch.zeros(2) / 0}, f"not finite:\n  {OURS}.bias"),
    ],
)
def test_foreign_checkpoints_are_refused(torch, tmp_path, content, cause):
    torch.save(content(torch), tmp_path / "other.pt")
    assert cause in refusal(tmp_path / "other.pt", tmp_path / "model")


def test_other_files_are_refused(torch, tmp_path):
    out = tmp_path / "model"
    (tmp_path / "page.pt").write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    (tmp_path / "cut.safetensors").write_bytes(safetensors.numpy.save({"a": np.ones(9)})[:-8])
    assert "not a PyTorch file" in refusal(tmp_path / "page.pt", out)
    assert "not a readable safetensors file" in refusal(tmp_path / "cut.safetensors", out)
    assert "is not a file" in refusal(tmp_path, out)


def test_only_torch_files_need_torch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    safetensors.numpy.save_file({f"module.{OURS}.a": np.ones(1)}, tmp_path / "vat.safetensors")
    assert [*state_dicts.read(tmp_path / "vat.safetensors")] == [f"{OURS}.a"]
    (tmp_path / "best_model.pt").touch()
    assert "pip install torch" in refusal(tmp_path / "best_model.pt", tmp_path / "model")


def test_an_existing_out_is_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    for out in (tmp_path, notes):
        with pytest.raises(InputError, match="already exists"):
            command.main(["best_model.pt", "--out", str(out)])
    assert notes.read_text() == "mine"


def test_a_full_disk_leaves_no_model_folder(tmp_path, monkeypatch):
    def write_json(*_):
        assert any((tmp_path / "model").iterdir())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(state_dicts, "read", lambda path: constants("coco_resnet50"))
    monkeypatch.setattr(files, "write_json", write_json)
    (tmp_path / "best_model.pt").touch()
    with pytest.raises(OSError, match="No space"):
        command.main([str(tmp_path / "best_model.pt"), "--out", str(tmp_path / "model")])
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"MASK": "false"}, "TRAIN.MASK as False"),
        ({"MASK": None}, "TRAIN.MASK as False, or leaves it out"),
        ({"BACKBONE": "resnet101"}, "as resnet101, but the tensors are those of resnet50"),
        ({"BENCHMARK": "fss"}, "as fss, but the tensors are those of pascal"),
        ({"BENCHMARK": "lvis"}, "one of pascal, coco, fss"),
        ({"FOLD": 4}, "TRAIN.FOLD as 4"),
        ({"IMG_SIZE": "[473, 473]"}, "TRAIN.IMG_SIZE as"),
        ({"NUM_HEADS": 8}, "lacks:\n  TRAIN.NUM_HEADS"),
        ({"FOLD": "[" * 2000 + "]" * 2000}, "nested past the limit"),
        ({"FOLD": "[0"}, "not valid YAML"),
        ({"FOLD": "!!python/name:os.getcwd"}, "not valid YAML"),
    ],
)
def test_settings_that_we_would_get_wrong_are_refused(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        convert.find_origin(write_yaml(tmp_path, **settings), "resnet50", PASCAL)


def test_keys_that_a_config_leaves_out_take_the_released_defaults(tmp_path):
    path = write_yaml(tmp_path, BENCHMARK="coco", FOLD=None, IMG_SIZE=None)
    assert convert.find_origin(path, "resnet50", (0, 0, 16)) == Origin("coco", 0, 473)


def test_a_config_saved_on_windows_with_quoted_values(tmp_path):
    path = write_yaml(tmp_path, FOLD="'3'", IMG_SIZE='"400"', MASK="'True'")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert convert.find_origin(path, "resnet50", PASCAL) == Origin("pascal", 3, 400)


def test_levels_of_no_benchmark_need_a_config(tmp_path):
    with pytest.raises(InputError, match="none of them"):
        convert.find_origin(tmp_path / "config.yaml", "resnet50", (0, 0, 0))
    assert convert.find_origin(write_yaml(tmp_path), "resnet50", (0, 0, 0)).benchmark == "pascal"


def test_coco_training_classes_need_the_fold(caplog):
    classes = converter.training_classes(Origin("coco", 1, 417), None, "config.yaml")
    assert (len(classes), classes[:3]) == (60, ["person", "car", "motorcycle"])
    assert converter.training_classes(Origin("coco", None, 417), None, "config.yaml") == []
    assert "no config.yaml beside the checkpoint gives the fold" in caplog.text


def test_fss_training_classes_need_the_published_list(tmp_path, monkeypatch, caplog):
    origin, names = Origin("fss", 0, 473), b"zebra\nabacus\n"
    assert converter.training_classes(origin, None, "config.yaml") == []
    assert "--splits" in caplog.text
    with pytest.raises(InputError, match=r"trn\.txt"):
        converter.training_classes(origin, str(tmp_path), "config.yaml")

    files.write(tmp_path / "fss/trn.txt", names)
    monkeypatch.setitem(published.SHA256, "fss/trn.txt", hashlib.sha256(names).hexdigest())
    assert converter.training_classes(origin, str(tmp_path), "config.yaml") == ["abacus", "zebra"]


def test_the_card_says_how_the_released_code_chose_the_checkpoint():
    assert converter.how_chosen(Path("best_model.pt"), "fss") == "best on the validation classes"
    assert converter.how_chosen(Path("model.safetensors"), "coco") == "best on the test classes"
    assert converter.how_chosen(Path("model.pt"), "coco") == "last"


def logits(method, variables, support, mask, query):
    features = method.encode(variables, support[None, None])
    supports = method.condition(variables, features, mask[None, None], np.ones((1, 1), bool))
    head = method.predict(variables, supports, method.encode(variables, query[None, None]))
    return resize(head[:, 0, 0], mask.shape)


@pytest.mark.golden
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("pascal_resnet50", "best_model.pt"),
        ("coco_resnet50", "vat.safetensors"),
        ("fss_resnet101", "vat.safetensors"),
    ],
)
def test_a_converted_checkpoint_gives_the_golden_logits(tmp_path, case, name):
    if name.endswith(".pt"):
        save_as_released(pytest.importorskip("torch"), tmp_path / name, recipe.state_dict(case))
    else:
        safetensors.numpy.save_file(recipe.state_dict(case), tmp_path / name)
    command.main([str(tmp_path / name), "--out", str(tmp_path / "model")])

    config = model_folder.read_card(tmp_path / "model").settings
    method = methods.build(config)
    variables = model_folder.read_variables(tmp_path / "model", method, config)
    (support, mask), (query, _) = (recipe.picture(config.image_size, seed) for seed in (2, 1))
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(functools.partial(logits, method))(variables, support, mask, query)

    golden = np.float64(np.load(REFERENCE / f"{case}.npz")["logits"])
    error = np.linalg.norm(recipe.sample(np.asarray(ours)) - golden) / np.linalg.norm(golden)
    print(f"{case}: error {error:.1e}")
    assert error < 2e-5


@pytest.mark.parametrize("protocol", [0, 3, 4])
def test_the_benchmark_is_found_where_the_run_is_named_after_it(tmp_path, protocol):
    arguments = argparse.Namespace(name_exp="spair", seed=1, benchmark="spair", thres="auto")
    (tmp_path / "args.pkl").write_bytes(pickle.dumps(arguments, protocol))
    assert convert._pickled_benchmark(tmp_path / "args.pkl") == "spair"


@pytest.mark.parametrize(
    ("benchmark", "name", "classes"),
    [("pfpascal", "pf_pascal", 20), pytest.param(None, "spair", 0, marks=pytest.mark.slow)],
)
def test_a_matching_checkpoint_becomes_a_model_folder(
    tmp_path, monkeypatch, caplog, benchmark, name, classes
):
    state_dict = constants("matching_resnet101")
    embedding = f"{OURS}.transformer.1.transformer.query_pos_embed"
    state_dict[embedding] = np.arange(64 * 16 * 16, dtype="f4").reshape(1, 64, 16, 16, 1, 1)
    monkeypatch.setattr(state_dicts, "read", lambda path: state_dict)
    (tmp_path / "model_best.pth").touch()
    if benchmark:
        arguments = argparse.Namespace(datapath="spair", benchmark=benchmark, thres="auto")
        (tmp_path / "args.pkl").write_bytes(pickle.dumps(arguments))
    command.main([str(tmp_path / "model_best.pth"), "--out", str(tmp_path / "model")])

    card = model_folder.read_card(tmp_path / "model")
    assert (card.settings.method, card.settings.data.name) == ("vat_matching", name)
    assert (len(card.training_classes), "is unknown" in caplog.text) == (classes, not benchmark)
    saved = safetensors.numpy.load_file(tmp_path / "model/weights.safetensors")
    assert saved["params/vat/positions1/query"][2, 3, 5] == state_dict[embedding][0, 5, 2, 3, 0, 0]
    assert saved["state/backbone/bn1/var"][0] == state_dict["backbone.bn1.running_var"][0]
