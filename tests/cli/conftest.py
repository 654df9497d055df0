import json
import shlex
import sys

import pytest

from tensorkiln import cli


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command line that must end with `status`, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["tensorkiln", *shlex.split(line)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        out, err = capsys.readouterr()
        assert (end.value.code or 0) == status, out + err
        is_refusal = status in (1, 2)
        assert not (out if is_refusal else err)
        return err if is_refusal else out

    return run


@pytest.fixture
def report(command):
    """The same with --json, whose output must be strictly JSON."""
    return lambda line, status=0: json.loads(command(f"{line} --json", status), parse_constant=pytest.fail)
