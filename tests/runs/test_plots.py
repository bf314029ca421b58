from xml.etree import ElementTree

import pytest

from wean.paper.plots import plot_layers


@pytest.mark.draws
def test_a_groups_name_is_drawn_as_text_whatever_it_holds(tmp_path, recwarn):
    plot_layers({"\x1b[31m $펌프$": [[0.0, 1.0]]}, file := tmp_path / "plot.svg")
    assert "\\x1b[31m $펌프$" in ElementTree.parse(file).getroot().itertext()
    assert not recwarn
