"""A scripted reply in each provider's format: as one body, and as a stream of events."""

import json
from itertools import count

# Disjoint, and all different, so that a count in the wrong bucket shows.
INPUT, READ, WRITE, VISIBLE, REASONING = 1000, 200, 30, 40, 7
_numbers = count(1)
OPENING_EVENTS = {"messages": 1, "responses": 1, "chat": 1, "gemini": 0}
"""How many events of each stream come before its first content."""


def served(wire):
    write = 0 if wire == "gemini" else WRITE
    return {"input": INPUT, "cache_read": READ, "cache_write": write, "output": VISIBLE + REASONING}


def _pieces(text):
    """Providers send a tool call's arguments a few characters at a time."""
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def messages(model, text, tool, signature=None):
    number = next(_numbers)
    usage = {"input_tokens": INPUT, "cache_read_input_tokens": READ}
    usage |= {"cache_creation_input_tokens": WRITE, "output_tokens": VISIBLE + REASONING}
    if tool:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": tool[0], "input": tool[1]}
        empty = block | {"input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": e} for e in _pieces(json.dumps(tool[1]))
        ]
    else:
        block, empty = {"type": "text", "text": text}, {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": text}]
    blocks = [(block, empty, deltas)]
    if signature:
        thought = {"type": "thinking", "thinking": "Hm.", "signature": signature}
        pieces = [{"type": "thinking_delta", "thinking": each} for each in "Hm."]
        pieces.append({"type": "signature_delta", "signature": signature})
        blocks.insert(0, (thought, thought | {"thinking": "", "signature": ""}, pieces))
    events = []
    for index, (_, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events += [{"type": "content_block_delta", "index": index, "delta": e} for e in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    start = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    return head | stop | {"content": [each[0] for each in blocks], "usage": usage}, [
        {"type": "message_start", "message": start},
        *events,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": VISIBLE + REASONING}},
        {"type": "message_stop"},
    ]


def _openai_usage(prompt, completion):
    return {
        prompt: INPUT + READ + WRITE,
        f"{prompt}_details": {"cached_tokens": READ, "cache_write_tokens": WRITE},
        completion: VISIBLE + REASONING,
        f"{completion}_details": {"reasoning_tokens": REASONING},
        "total_tokens": INPUT + READ + WRITE + VISIBLE + REASONING,
    }


def responses(model, text, tool):
    number = next(_numbers)
    item = {"id": f"item_{number}", "status": "completed"}
    deltas = []
    if tool:
        item |= {"type": "function_call", "call_id": f"call_{number}", "name": tool[0]}
        item["arguments"] = json.dumps(tool[1])
        item |= {"namespace": tool[2]} if len(tool) > 2 else {}
    else:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
        deltas = [{"type": "response.output_text.delta", "item_id": item["id"], "delta": text}]
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model}
    usage = _openai_usage("input_tokens", "output_tokens")
    whole = head | {"status": "completed", "output": [item], "usage": usage, "error": None}
    return whole, [
        {"type": "response.created", "response": head},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def chat(model, text, tool):
    number = next(_numbers)
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool[0], "arguments": json.dumps(tool[1])}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    head = {"id": f"chat_{number}", "created": 1, "model": model}
    end = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
    usage = _openai_usage("prompt_tokens", "completion_tokens")
    return head | {"choices": [end | {"message": message}], "usage": usage}, [
        head | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]},
        head | {"choices": [{"index": 0, "delta": message}]},
        head | {"choices": [end | {"delta": {}}]},
        head | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def gemini(model, text, tool):
    part = {"functionCall": {"name": tool[0], "args": tool[1]}} if tool else {"text": text}
    usage = {"promptTokenCount": INPUT + READ, "cachedContentTokenCount": READ}
    usage |= {"candidatesTokenCount": VISIBLE, "thoughtsTokenCount": REASONING}
    usage["totalTokenCount"] = INPUT + READ + VISIBLE + REASONING
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    whole = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
    thought = {"content": {"role": "model", "parts": [{"text": "Thinking.", "thought": True}]}}
    return whole, [{"candidates": [thought]}, whole]


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
