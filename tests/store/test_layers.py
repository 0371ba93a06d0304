"""Each layer of the preload library uses only the layers below it."""

import re

import pytest
from running import ROOT

SOURCE = ROOT / "native/preload/src"
LAYERS = ["exports", "programs", "paths", "descriptors", "store", "sys"]


def test_every_module_is_in_a_layer():
    assert {path.name for path in SOURCE.iterdir()} == {"lib.rs", *LAYERS}


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_no_layer_reaches_upward(layer):
    above = "|".join(LAYERS[: LAYERS.index(layer)])
    upward = re.compile(rf"\b(?:crate|super)::(?:\{{[^;]*?)?\b(?:{above})\b")
    files = list((SOURCE / layer).rglob("*.rs"))
    assert files
    assert [path.name for path in files if upward.search(path.read_text())] == []
