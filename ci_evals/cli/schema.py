import click


@click.command("schema")
@click.argument("kind", type=click.Choice(["settings", "experiment", "eval"]))
def command(kind: str) -> None:
    """Print a config file's JSON Schema, for an editor.

    \b
    Example:
      ci-evals schema experiment > experiment.schema.json
    """
    from ci_evals.cli.startup import console
    from ci_evals.commands.schema import schema_of

    console.json(schema_of(kind))
