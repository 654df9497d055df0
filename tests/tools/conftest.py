from tests.cli.conftest import command, report

__all__ = ["command", "report"]
