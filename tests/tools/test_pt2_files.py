"""The commands take exported PyTorch programs too."""

import torch


def save_linear_then(last):
    model = torch.nn.Sequential(torch.nn.Linear(4, 2), last)
    torch.export.save(torch.export.export(model, (torch.ones(3, 4),)), "model.pt2")


class LogGamma(torch.nn.Module):
    def forward(self, x):
        return x.lgamma()


def test_a_program_that_compiles(report):
    save_linear_then(torch.nn.ReLU())
    found = report("inspect model.pt2")
    assert (found["compiles"], found["inputs"]) == (True, {"input": "float32[3, 4]"})
    assert found["operators"] == {"aten.linear.default": 1, "aten.relu.default": 1}


def test_one_that_does_not_is_still_described(report):
    save_linear_then(LogGamma())
    found = report("inspect model.pt2")
    assert (found["compiles"], found["weights"]["total"]["elements"]) == (False, 10)
    [gap] = found["unsupported"]
    assert ("aten.lgamma" in gap["feature"], gap["places"]) == (True, ["lgamma node 'lgamma' of 1"])
