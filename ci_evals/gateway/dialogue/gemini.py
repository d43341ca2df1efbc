"""A dialogue in Google's Gemini API."""

from collections.abc import Sequence

from ci_evals.gateway.dialogue.terms import Said, Terms, Use, stated
from ci_evals.gateway.wires.format import Json, table, tables

BUDGETS = {"minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}
"""Gemini 2.5 takes a number of tokens, not a level. These are Google's own equivalents."""


def thinking(model: str, effort: str) -> dict[str, object]:
    if model.startswith("gemini-2") and effort in (*BUDGETS, "none"):
        return {"thinkingBudget": BUDGETS.get(effort, 0)}
    return {"thinkingLevel": effort.upper()}


def request(terms: Terms, history: list[Json]) -> tuple[str, Json]:
    config = {
        "temperature": terms.temperature,
        "maxOutputTokens": terms.max_tokens,
        "thinkingConfig": terms.effort and thinking(terms.model, terms.effort),
    }
    return f"/models/{terms.model.removeprefix('models/')}:streamGenerateContent?alt=sse", {
        "systemInstruction": {"parts": [{"text": terms.system}]},
        "contents": history,
        "tools": [{"functionDeclarations": [each._asdict() for each in terms.tools]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY"}} if terms.must_call else None,
        "generationConfig": stated(config) or None,
    }


def user(text: str) -> Json:
    return {"role": "user", "parts": [{"text": text}]}


def results(results: Sequence[tuple[Use, str]]) -> list[Json]:
    answers = (
        {"id": use.id or None, "name": use.name, "response": {"output": text}}
        for use, text in results
    )
    return [{"role": "user", "parts": [{"functionResponse": stated(each)} for each in answers]}]


def said(events: Sequence[Json]) -> Said:
    candidates = (each for event in events for each in tables(event, "candidates")[:1])
    parts = [part for each in candidates for part in tables(table(each, "content"), "parts")]
    found = Said()
    kept: list[Json] = []
    for part in parts:
        text, call = part.get("text", ""), table(part, "functionCall")
        if part.get("thought"):
            found.reasoning += text
        else:
            found.text += text
        if call:
            found.uses.append(Use(call.get("id", ""), call["name"], call.get("args", {})))
        # However a text was cut up, it goes back in one part, as it does after a replay.
        if part.keys() == {"text"} and kept and kept[-1].keys() == {"text"}:
            kept[-1] = {"text": kept[-1]["text"] + text}
        elif part != {"text": ""}:
            kept.append(part)
    found.items = [{"role": "model", "parts": kept}] if kept else []
    return found
