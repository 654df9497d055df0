import re
import runpy
from pathlib import Path


def test_the_example_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/train_mlp.py"), run_name="__main__")
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[0] > 1 and losses[-1] < 0.05
    assert float(re.search(r"points: (\S+)%", printed)[1]) > 98
