"""`schema`: the JSON Schema of each kind of config file."""

from ci_evals.config.experiments import ExperimentFile
from ci_evals.config.settings import Settings
from ci_evals.formats.questions import SetFile
from ci_evals.model.fields import Strict

# A question set's eval.toml has all the keys of any other, and two more.
_MODELS: dict[str, type[Strict]] = {
    "settings": Settings,
    "experiment": ExperimentFile,
    "eval": SetFile,
}


def schema_of(kind: str) -> dict[str, object]:
    schema = _MODELS[kind].model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": kind}
