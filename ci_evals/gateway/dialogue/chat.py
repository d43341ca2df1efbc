"""A dialogue in Chat Completions."""

from collections.abc import Sequence

from ci_evals.gateway.dialogue.terms import Said, Terms, Use
from ci_evals.gateway.wires.format import Json, table, tables
from ci_evals.model.digest import digest

_IN_PIECES = ("content", "reasoning_content", "reasoning", "refusal", "arguments")


def request(terms: Terms, history: list[Json]) -> tuple[str, Json]:
    # Behind a gateway, Anthropic's newest models refuse to be made to call a tool.
    insists = terms.must_call and "claude" not in terms.provider.behind(terms.model)
    return "/chat/completions", {
        "model": terms.model,
        "messages": [{"role": "system", "content": terms.system}, *history],
        "tools": [{"type": "function", "function": each._asdict()} for each in terms.tools],
        "tool_choice": "required" if insists else None,
        "temperature": terms.temperature,
        "reasoning_effort": terms.effort,
        terms.provider.chat_token_cap: terms.max_tokens,
        "stream": terms.streams or None,
    }


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def results(results: Sequence[tuple[Use, str]]) -> list[Json]:
    return [{"role": "tool", "tool_call_id": use.id, "content": text} for use, text in results]


def said(events: Sequence[Json]) -> Said:
    message: Json = {}
    calls: dict[tuple[object, object], Json] = {}
    for choice in (each for event in events for each in tables(event, "choices")[:1]):
        delta = table(choice, "delta") or table(choice, "message")
        _extend(message, {key: value for key, value in delta.items() if key != "tool_calls"})
        for piece in tables(delta, "tool_calls"):
            # Some servers number no call, or give all the same number, and send each whole.
            key = piece.get("index", len(calls)), piece.get("id")
            if "delta" in choice and not piece.get("id"):
                key = next((each for each in reversed(calls) if each[0] == key[0]), key)
            _extend(calls.setdefault(key, {}), {k: v for k, v in piece.items() if k != "index"})
    for number, call in enumerate(calls.values()):
        call.setdefault("id", f"call_{digest([events[0], number])[:12]}")
        call.setdefault("type", "function")
    functions = [(call["id"], table(call, "function")) for call in calls.values()]
    # Unknown keys stay: Gemini, for one, wants its thought signatures back.
    item = {
        "role": "assistant",
        **({"tool_calls": [*calls.values()]} if calls else {"content": ""}),
    }
    return Said(
        _text(message.get("content")),
        str(message.get("reasoning_content") or message.get("reasoning") or ""),
        [Use(id, str(e.get("name", "")), e.get("arguments") or "{}") for id, e in functions],
        [item | message],
    )


def _extend(whole: Json, piece: Json) -> None:
    for key, value in ((k, v) for k, v in piece.items() if v not in (None, "", [])):
        if isinstance(value, dict) and key not in _IN_PIECES:
            _extend(whole.setdefault(key, {}), value)
        elif type(whole.get(key)) is type(value) and (key in _IN_PIECES or isinstance(value, list)):
            whole[key] = whole[key] + value
        else:
            whole[key] = value


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(str(each.get("text", "")) for each in content if isinstance(each, dict))
    return str(content or "")
