"""The training commands. Each imports what it needs when it runs, so that the others start quickly."""

from typer import Typer

from training.cli.bundles import export, teach
from training.cli.evaluate import calibrate, evaluate
from training.cli.reproduce import reproduce
from training.cli.train import train

commands = Typer()
commands.add_typer(train, name="train")
commands.add_typer(reproduce, name="reproduce")
for command in (export, teach, evaluate, calibrate):
    commands.command()(command)
