import pytest

from synth.plotting import plot
from topologies import InputError


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml"), ("a.pdf", b"%PDF")])
def test_the_suffix_chooses_the_format(tmp_path, name, start):
    with plot(tmp_path / name, (1, 1)):
        pass
    assert (tmp_path / name).read_bytes().startswith(start)


def test_text_is_literal_and_logarithmic_axes_stay_readable(tmp_path):
    with plot(tmp_path / "a.svg") as figure:
        figure.subplots().loglog([1, 100], [2, 3])
        figure.suptitle(r"$\not math$")
    svg = (tmp_path / "a.svg").read_text()
    assert r"$\not math$" in svg
    assert "mathdefault" not in svg


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"), plot(tmp_path / "a.doc"):
        pass
