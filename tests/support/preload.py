"""Does once, in the server that commands are forked from, what each would do as it starts."""

import gc
import pkgutil
from importlib import import_module

from pydantic import BaseModel

import ci_evals


def _build_validators(model):
    """Our models put this off until their first use."""
    if model.__module__.startswith("ci_evals."):
        model.model_rebuild(raise_errors=False)
    for each in model.__subclasses__():
        _build_validators(each)


for _module in pkgutil.walk_packages(ci_evals.__path__, "ci_evals."):
    # The command line's own modules make a console, which must see the command's environment.
    if not any(part in _module.name for part in ("__main", ".guest", ".cli.")):
        import_module(_module.name)
for _name in ("click", "genai_prices.data", "git"):
    import_module(_name)
_build_validators(BaseModel)
# A collection in a forked process would otherwise copy every page that holds these objects.
gc.freeze()
