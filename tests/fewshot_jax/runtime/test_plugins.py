import pytest

from fewshot_jax.errors import InputError
from fewshot_jax.runtime import plugins


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, entry):
        folder = tmp_path / package / f"{package}-1.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[parts]\n{entry}\n")
        monkeypatch.syspath_prepend(folder.parent)

    return install


def test_only_the_chosen_entry_is_imported(install):
    install("sound", "half = fractions:Fraction")
    install("broken", "other = no_such_module:Other")
    assert plugins.find("parts", "half", "model.part").load()(1, 2) == 0.5


def test_an_unknown_name_gets_the_choices_and_the_missing_entry_point(install):
    install("sound", "half = fractions:Fraction")
    with pytest.raises(InputError) as refusal:
        plugins.find("parts", "third", "model.part")
    assert str(refusal.value) == (
        "model.part is 'third'. Choose from half, or install the package that has the entry point "
        "'third' in the group parts."
    )


def test_one_package_cannot_take_anothers_name_in_silence(install):
    install("first", "half = fractions:Fraction")
    install("second", "half = decimal:Decimal")
    with pytest.raises(InputError, match="names decimal:Decimal and fractions:Fraction"):
        plugins.find("parts", "half", "model.part")
