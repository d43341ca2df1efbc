import click


@click.command("schema")
@click.argument("kind", type=click.Choice(["settings", "experiment", "eval"]))
def schema_command(kind: str) -> None:
    """Print a config file's JSON Schema, for an editor.

    \b
    Example:
      ci-evals schema experiment > experiment.schema.json
    """
    from pydantic import BaseModel

    from ci_evals.cli.startup import console
    from ci_evals.config.experiments import ExperimentFile
    from ci_evals.config.settings import Settings
    from ci_evals.formats.questions import SetFile

    # A question set's eval.toml has all the keys of any other, and two more.
    models: dict[str, type[BaseModel]] = {
        "settings": Settings,
        "experiment": ExperimentFile,
        "eval": SetFile,
    }
    schema = models[kind].model_json_schema()
    console.json(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": kind}
    )
