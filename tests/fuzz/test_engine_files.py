"""A short, seeded run of the engine file fuzzer, and the kinds of nonsense that it found ways to write."""

import json
import zipfile

import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.fuzz.engine_files import faults
from tests.support import graph_of


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("first_seed", [0, 100, 300, 700])
def test_damaged_files_are_refused_or_harmless(first_seed):
    assert list(faults(first_seed, 40)) == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"args": [-1]}, "not the number of an earlier node"),
        ({"op": "add", "attrs": {}}, "add can't take 1 operands"),
        ({"attrs": {"kind": "mean", "axes": [0]}}, "kind must be one of"),
        ({"op": "iota", "args": [], "attrs": {"length": {"size": None}}}, "where text should"),
        ({"op": "rsqrt"}, "malformed"),
        (
            {
                "op": "sliding_windows",
                "attrs": {"axis": 0, "count": 9, "taps": 1, "stride": -9, "dilation": 1},
            },
            "negative",
        ),
    ],
)
def test_nonsense_with_a_valid_checksum(change, complaint, tmp_path):
    tk.compile(graph_of(lambda x: ops.reduce(x, "sum"), (4,))).save(tmp_path / "good.kiln")
    with zipfile.ZipFile(tmp_path / "good.kiln") as good, zipfile.ZipFile(tmp_path / "bad.kiln", "w") as bad:
        graph = json.loads(good.read("graph.json"))
        graph["nodes"][-1] |= change
        for name in good.namelist():
            bad.writestr(name, json.dumps(graph) if name == "graph.json" else good.read(name))
    with pytest.raises(tk.Error, match=complaint):
        tk.load(tmp_path / "bad.kiln", recompile=True)


def test_a_zeroed_directory_entry(tmp_path):
    tk.compile(graph_of(ops.exp, (4,))).save(path := tmp_path / "engine.kiln")
    whole = path.read_bytes()
    at = whole.rindex(b"PK\1\2") + 16  # the last member's checksum and its two sizes
    path.write_bytes(whole[:at] + bytes(12) + whole[at + 12 :])
    with pytest.raises(tk.Error, match="fails its checksum"):
        tk.load(path)
