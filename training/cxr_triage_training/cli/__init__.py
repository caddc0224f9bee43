"""These are the training commands. Each imports what it needs when it runs, so the others start quickly."""

from typer import Typer

from cxr_triage_training.cli.export import export
from cxr_triage_training.cli.refit import refit
from cxr_triage_training.cli.reproduce import reproduce
from cxr_triage_training.cli.teach import teach
from cxr_triage_training.cli.train import train

commands = Typer()
commands.add_typer(train, name="train")
commands.add_typer(reproduce, name="reproduce")
for command in (export, refit, teach):
    commands.command()(command)
