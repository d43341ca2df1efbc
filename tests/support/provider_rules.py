"""The requests that the real providers refuse, with the status and the words of each refusal."""

import json
import re

RETIRED = (
    "This model models/gemini-2.5-flash-lite is no longer available to new users. Please update "
    "your code to use models/gemini-3.5-flash-lite."
)


def refusal(call, new_account):
    if new_account and call.model == "gemini-2.5-flash-lite":
        return 404, RETIRED
    rules = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
    # A gateway, whose names start with the maker's, translates what it is sent.
    found = next(rules[call.wire](call.body, call), None) if "/" not in call.model else None
    found = found or next(_any_wire(call.body, call.model), None)
    return found and (400, found)


def _any_wire(body, model):
    choice = body.get("tool_choice")
    forced = choice == "required" or (
        isinstance(choice, dict) and choice["type"] in ("any", "tool")
    )
    if forced and re.search(r"(sonnet|opus)-5[-.]5|fable-5[-.]1", model):
        yield "tool_choice forces tool use is not compatible with this model."
    if model.startswith("gpt-5") and body.get("temperature", 1) != 1:
        yield "Unsupported parameter: 'temperature' is not supported with this model."


def _chat(body, call):
    effort = body.get("reasoning_effort", "medium" if call.model.startswith("gpt-5.6") else "none")
    if re.match(r"gpt-5\.[456]", call.model) and body.get("tools") and effort != "none":
        yield "Function tools with reasoning_effort are not supported in /v1/chat/completions."
    if call.model.startswith("gpt-5") and "max_tokens" in body:
        yield "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    messages = body.get("messages", [])
    made = {each["id"] for message in messages for each in message.get("tool_calls") or ()}
    if made != {each["tool_call_id"] for each in messages if each["role"] == "tool"}:
        yield "An assistant message with 'tool_calls' must be followed by tool messages."


def _responses(body, call):
    items = [each for each in body.get("input", []) if isinstance(each, dict)]
    made, answered = (
        {each["call_id"] for each in items if each.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    if made != answered:
        yield "No tool output found for function call."
    thoughts = (each for each in items if each.get("type") == "reasoning")
    if body.get("store") is False and not all(each.get("encrypted_content") for each in thoughts):
        yield "Item not found. Items are not persisted when `store` is set to false."
    if call.model.startswith("gpt-4") and "reasoning.encrypted_content" in body.get("include", ()):
        yield "Encrypted content is not supported with this model."


def _messages(body, call):
    if "messages" not in body:
        return
    if "max_tokens" not in body:
        yield "max_tokens: Field required"
    if not all(each["content"] for each in body["messages"][:-1]):
        yield "messages: all messages must have non-empty content"
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."


def _gemini(body, call):
    if not all(each.get("parts") for each in body.get("contents", [])):
        yield "contents.parts must not be empty."
