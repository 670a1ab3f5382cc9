"""`synth compare`: networks side by side."""

import click


@click.command("compare")
def command() -> None:
    """Compare networks on collectives or a job."""
