"""A dialogue in OpenAI's Responses API."""

import re
from collections.abc import Sequence

from ci_evals.gateway.dialogue.terms import Said, Terms, Use, stated
from ci_evals.gateway.wires.format import Json, table, tables

# These refuse to be asked for their reasoning, since they have none.
_WITHOUT_REASONING = re.compile(r"gpt-[34]|chatgpt|.*-chat")


def request(terms: Terms, history: list[Json]) -> tuple[str, Json]:
    """Nothing is stored at the provider, so that a recorded conversation can go on anywhere."""
    reasons = not _WITHOUT_REASONING.match(terms.provider.behind(terms.model))
    return "/responses", {
        "model": terms.model,
        "instructions": terms.system,
        "input": history,
        "tools": [{"type": "function", **each._asdict(), "strict": False} for each in terms.tools],
        "tool_choice": "required" if terms.must_call else None,
        "temperature": terms.temperature,
        "reasoning": terms.effort and {"effort": terms.effort},
        "max_output_tokens": terms.max_tokens,
        "include": ["reasoning.encrypted_content"] if reasons else None,
        "store": False,
        "stream": True,
    }


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def results(results: Sequence[tuple[Use, str]]) -> list[Json]:
    return [
        {"type": "function_call_output", "call_id": use.id, "output": text} for use, text in results
    ]


def said(events: Sequence[Json]) -> Said:
    done = [each["item"] for each in events if each.get("type") == "response.output_item.done"]
    items = done or tables(table(events[-1], "response") or events[-1], "output")

    def text(kind: str, key: str) -> str:
        parts = (part for each in items if each["type"] == kind for part in tables(each, key))
        return "".join(part.get("text") or part.get("refusal") or "" for part in parts)

    calls = (each for each in items if each["type"] == "function_call")
    # Reasoning can go back only with its content, and before the item that it led to.
    kept = [each for each in items if each["type"] != "reasoning" or each.get("encrypted_content")]
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    return Said(
        text("message", "content"),
        text("reasoning", "summary"),
        [Use(each["call_id"], each["name"], each["arguments"]) for each in calls],
        [
            stated({**each, "status": None} if each["type"] == "reasoning" else each)
            for each in kept
        ],
    )
