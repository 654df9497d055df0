import pytest
import torch

from tensorkiln.driver import api


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    """Those that are compiled during the test."""
    torch.compiler.reset()
    torch.manual_seed(0)
    made, real = [], api.compile

    def compile(*args, **options):
        made.append(real(*args, **options))
        return made[-1]

    monkeypatch.setattr(api, "compile", compile)
    return made
