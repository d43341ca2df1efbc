"""Translating one experiments/<name>.ts into the keys of an experiment of ours."""

import re
from dataclasses import dataclass, field
from typing import Any

from ci_evals.config.experiments import ExperimentFile
from ci_evals.config.text import within_depth
from ci_evals.config.toml import validate
from ci_evals.errors import UsageError
from ci_evals.model.variant import is_alias
from ci_evals.suite.agent_eval.literals import CODE, exported_config
from ci_evals.suite.model_names import split_effort, vendor_of

_GATEWAY = "vercel-ai-gateway/"
_OWN_VENDOR = {
    "claude-code": "anthropic",
    "codex": "openai",
    "gemini": "google",
    "cursor": "cursor",
}
_SAME = ("runs", "timeout", "scripts")
_ADVICE = {
    "setup": "write it as `setup` commands, [files] or [mcp_servers]",
    "editPrompt": "use `system_prompt`",
    "evals": "list them as globs in `evals`",
    "earlyExit": "every run is made, since stopping at the first pass biases the rate",
    "sandbox": "it is set for all experiments, in ci-evals.toml",
    "judge": "it is set for all experiments, under [judge] in ci-evals.toml",
    "webResearch": "name the hosts in `allow_hosts`",
    "onRunComplete": "use the Python API",
    "validation": "every eval needs a grader",
}
# With these values, agent-eval does what ci-evals always does.
_NO_LOSS = {"earlyExit": False, "webResearch": False, "validation": "vitest"}


@dataclass
class Translation:
    """An experiment's keys, and a sentence on each field that they leave out."""

    keys: dict[str, Any] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)

    @property
    def can_run(self) -> bool:
        return "agent" in self.keys and "models" in self.keys

    def translate_field(self, name: str, key: str, value: Any) -> None:
        """Takes the field `name` as `key`, if it is a value that the key allows."""
        try:
            validate(ExperimentFile, {key: value}, name)
        except UsageError:
            self.drop(name, "it is not a plain value")
        else:
            self.keys[key] = value

    def drop(self, name: str, otherwise: str = "ci-evals has no such key") -> None:
        self.lost.append(f"`{name}`: {_ADVICE.get(name, otherwise)}")


def translate(source: str, file: str = "The experiment") -> Translation:
    """What the literal fields of an experiment's source say."""
    done, config = Translation(), within_depth(file, lambda: exported_config(source, file))
    if config is None:
        done.drop("export default", "it is not a plain object")
        return done
    agent = config.pop("agent", None)
    if isinstance(agent, str):
        done.translate_field("agent", "agent", agent.removeprefix(_GATEWAY))
        _models(done, config.pop("model", None), via_gateway=agent.startswith(_GATEWAY))
    else:
        done.drop("agent", "it is not a plain value")
    for name, value in config.items():
        if name in _SAME:
            done.translate_field(name, name, value)
        elif name == "evals":
            done.translate_field(name, name, [value] if isinstance(value, str) else value)
        elif name == "agentOptions" and isinstance(value, dict):
            _agent_options(done, value)
        elif name.startswith("..."):
            done.drop(name, "its fields are in another file")
        elif name != "copyFiles" and (value is CODE or _NO_LOSS.get(name) != value):
            done.drop(name)
    if done.keys.get("agent") == "cursor":
        done.lost.append(
            "`cursor` runs only with key_in_sandbox = true, which is for you to accept"
        )
        done.keys["archived"] = True
    return done


def _models(done: Translation, stated: Any, *, via_gateway: bool) -> None:
    listed = stated if isinstance(stated, list) else [stated]
    if not listed or not all(isinstance(each, str) for each in listed):
        done.drop("model", "name it in `models`, as provider/model")
        return
    names, efforts = zip(*map(split_effort, listed), strict=True)
    if aliases := [each for each in names if is_alias(each)]:
        done.drop("model", f"`{aliases[0]}` is an alias that moves; name the model in `models`")
        return
    if len(set(efforts)) > 1:
        done.drop("model", "its models differ in effort, so each needs an experiment of its own")
        return
    vendor = _OWN_VENDOR.get(done.keys.get("agent", ""))
    if unknown := [each for each in names if not ("/" in each or vendor or vendor_of(each))]:
        done.drop("model", f"`{unknown[0]}` names no provider; write it in `models` with one")
        return
    if via_gateway:
        done.keys["provider"] = "vercel"
        names = tuple(each.removeprefix("vercel/") for each in names)
    done.keys["models"] = [
        each if "/" in each else f"{vendor or vendor_of(each)}/{each}" for each in names
    ]
    if efforts[0]:
        done.keys["effort"] = efforts[0]


def _agent_options(done: Translation, options: dict[str, Any]) -> None:
    for name, value in options.items():
        version = re.fullmatch(r".+@([\w.+-]+)", value) if isinstance(value, str) else None
        if name == "effort":
            done.translate_field("agentOptions.effort", "effort", value)
        elif name == "cliPackage" and version:
            done.translate_field("agentOptions.cliPackage", "agent_version", version[1])
        else:
            done.drop(f"agentOptions.{name}")
