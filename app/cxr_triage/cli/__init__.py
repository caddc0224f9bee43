"""The `cxr-triage` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

from cxr_triage.cli.commands import main

__all__ = ["main"]
