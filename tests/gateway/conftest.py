import pytest

from ci_evals.config.secrets import Scrubber
from ci_evals.gateway.budget import RunBudget
from ci_evals.gateway.gateway import Gateway
from ci_evals.gateway.server import SandboxProxy
from ci_evals.gateway.ticket import Ticket
from ci_evals.model.variant import Caller, Provider
from tests.support.model_server import KEY


@pytest.fixture
def proxy(model):
    urls = {"messages": model.url, "gemini": model.url}
    urls |= dict.fromkeys(("chat", "responses"), f"{model.url}/v1")
    caller = Caller("v", Provider("p", urls, ("K",)), "m", "p/m")
    gateway = Gateway({"K": KEY}, Scrubber([KEY]), RunBudget(None), retries=2)
    return SandboxProxy((), gateway, Ticket(caller, gateway.budget))
