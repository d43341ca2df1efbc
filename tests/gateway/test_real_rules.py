"""How the providers really answer: errors inside streams, safety blocks, costs and dead clients."""

import json
import socket
import threading
import time
from dataclasses import replace

import pytest

from ci_evals.gateway.main_conversation import MainConversation
from ci_evals.gateway.metering import Meter
from ci_evals.gateway.prices import BilledUsage, list_cost
from ci_evals.model.trial import Spend, spend_cost
from ci_evals.model.usage import Usage
from ci_evals.model.variant import Pricing, Provider
from tests.support import wire_formats
from tests.support.model_server import Events, Failure, Reply, running, shell
from tests.support.project import SOLVE
from tests.support.proxy import PATHS, close, post

OPENED = [
    {"type": f"response.{each}", "response": {"usage": None}} for each in ("created", "in_progress")
]
STARTED = wire_formats.messages("m", "", None)[1][0]
BLOCKS = {
    "anthropic/claude-sonnet-4-6": [
        STARTED,
        {
            "type": "message_delta",
            "delta": {"stop_reason": "refusal"},
            "usage": {"output_tokens": 0},
        },
        {"type": "message_stop"},
    ],
    "openai/gpt-5.5": [
        *OPENED,
        {"type": "error", "error": {"code": "cyber_policy", "message": "No."}},
    ],
    "google/gemini-2.5-pro": [{"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}],
    "openrouter/openai/gpt-5.5": [
        {"choices": [{"delta": {}, "finish_reason": "content_filter"}]},
        "[DONE]",
    ],
}


def failed(code):
    error = {"code": code, "message": "Please try again in 10ms."}
    return {"type": "response.failed", "response": {"error": error, "usage": None}}


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("responses", [*OPENED, failed("rate_limit_exceeded")]),
        ("responses", [*OPENED, failed("server_is_overloaded")]),
        (
            "messages",
            [
                STARTED,
                {
                    "type": "error",
                    "error": {"type": "overloaded_error", "message": "Try again in 10ms"},
                },
            ],
        ),
    ],
)
def test_an_error_after_the_opening_events_is_retried_unseen_and_keeps_the_cost_known(
    proxy, model, wire, events
):
    replies = [Events(events), Events(events), Reply("At last.")]
    model.script = lambda call: replies.pop(0)
    body = post(proxy, PATHS[wire], stream=True).read()
    assert (b"At last." in body, b"10ms" in body, proxy.ticket.retries) == (True, False, 2)
    (spend,) = close(proxy)
    assert (spend.complete, spend.requests, proxy.ticket.turns) == (
        True,
        1 if wire == "responses" else 3,
        1,
    )


def test_an_overflow_inside_a_stream_reaches_the_agent_as_it_came(proxy, model):
    model.script = lambda call: Events([*OPENED, failed("context_length_exceeded")])
    response = post(proxy, PATHS["responses"], stream=True)
    assert (response.status, b"response.failed" in response.read()) == (200, True)
    assert (proxy.ticket.trouble.ending, close(proxy)) == ("context_overflow", ())


def test_a_request_that_its_agent_gave_up_on_is_not_sent(proxy, model):
    proxy.gateway.backoff("p", "m").hold(200, 1)
    ours, theirs = socket.socketpair()
    serving = threading.Thread(target=proxy.serve, args=(theirs,), daemon=True)
    serving.start()
    head = f"POST /v1/messages HTTP/1.1\r\nhost: g\r\nx-api-key: {proxy.ticket.placeholder}\r\n"
    ours.sendall(f'{head}content-length: 14\r\n\r\n{{"model": "m"}}'.encode())
    while not proxy.ticket.waited:
        time.sleep(0.01)
    ours.close()
    serving.join()
    assert (model.calls, proxy.ticket.trouble.ending) == ([], "provider_fault")


def asking(model, *messages):
    history = [{"role": "user", "content": each} for each in messages]
    return {"model": model, "messages": history, "max_tokens": 9, "tools": [{"name": "Bash"}]}


def test_another_model_may_make_side_calls_and_be_a_subagent_but_not_take_over(proxy, model):
    allowed = (
        asking("m", "Task"),
        asking("small", "Explore"),
        asking("small", "Task") | {"tools": []},
    )
    assert [post(proxy, "/v1/messages", **each).status for each in allowed] == [200] * 3
    assert post(proxy, "/v1/messages", **asking("older", "Task", "More")).status == 400
    ending, reason = proxy.ticket.stop
    assert (ending, "`m`" in reason, "`older`" in reason, len(model.calls)) == (
        "wrong_model",
        True,
        True,
        3,
    )


def test_a_side_call_neither_hides_nor_causes_trouble(proxy, model):
    main, side = asking("m", "Task"), asking("m", "A title") | {"tools": []}
    model.script = lambda call: Failure(400) if "title" in call.text else Reply("Hi")
    assert [post(proxy, "/v1/messages", **each).status for each in (main, side)] == [200, 400]
    assert proxy.ticket.trouble is None
    model.script = lambda call: Reply("Hi") if "title" in call.text else Failure(400)
    assert [post(proxy, "/v1/messages", **each).status for each in (main, side)] == [400, 200]
    assert proxy.ticket.trouble.ending == "provider_refusal"


@pytest.mark.parametrize("listed", BLOCKS)
def test_a_safety_block_has_one_ending_and_is_neither_retried_nor_replayed(repo, model, listed):
    model.script = lambda call: Events(BLOCKS[listed]) if call.turn else shell(call, SOLVE)
    trial = repo.eval().experiment(agent="shell", models=[listed]).trial(code=3)
    assert (trial["status"], trial["ending"], len(model.calls)) == ("error", "safety_block", 2)
    model.script = running(SOLVE)
    assert (repo.trial()["status"], len(model.calls)) == ("passed", 3)


def answered(proxy, model, wire, provider, name, body):
    proxy.ticket.provider = replace(proxy.ticket.provider, price_list=provider)
    model.script = lambda call: Failure(200, body=body)
    post(proxy, PATHS[wire], model=name).read()
    (spend,) = close(proxy)
    return spend


def test_iterations_are_counted_each_at_its_own_models_price(proxy, model):
    iterations = [
        {"type": "compaction", "input_tokens": 60_000, "output_tokens": 500},
        {"type": "advisor_message", "model": "claude-opus-4-8", "input_tokens": 1000},
        {"type": "message", "input_tokens": 600, "output_tokens": 100},
    ]
    usage = {"input_tokens": 600, "output_tokens": 100, "iterations": iterations}
    spend = answered(proxy, model, "messages", "anthropic", "claude-sonnet-4-6", {"usage": usage})
    assert spend.usage == Usage(input=61_600, output=600)
    assert spend.list_cost_usd == pytest.approx((60_600 * 3 + 600 * 15 + 1000 * 5) / 1e6)


def test_a_fallback_at_the_provider_is_the_wrong_model(proxy, model):
    usage = {"iterations": [{"type": "fallback_message", "model": "older", "input_tokens": 1}]}
    model.script = lambda call: Failure(200, body={"usage": usage})
    post(proxy, PATHS["messages"], **asking("m", "Task")).read()
    assert proxy.ticket.stop.ending == "wrong_model"


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({}, 1000 * 5 / 1e6),
    ],
)
def test_a_stated_cost_outranks_the_list(proxy, model, stated, cost):
    body = {"choices": [{}], "usage": {"prompt_tokens": 1000, **stated}}
    assert answered(proxy, model, "chat", "openai", "gpt-5.5", body).list_cost_usd == pytest.approx(
        cost
    )


def test_the_tier_that_served_a_request_sets_its_price(proxy, model):
    body = {"service_tier": "flex", "usage": {"input_tokens": 1000}}
    assert answered(
        proxy, model, "responses", "openai", "gpt-5.5", body
    ).list_cost_usd == pytest.approx(0.0025)


@pytest.mark.parametrize(
    ("price_list", "name", "per_million"),
    [
        ("anthropic", "claude-sonnet-4-6[1m]", 3),
        ("vendors", "google/gemini-3-flash", 0.5),
        ("vendors", "anthropic/claude-opus-4.8-fast", 10),
        ("aws", "anthropic.claude-sonnet-5-5", 2.2),
    ],
)
def test_names_that_the_price_list_spells_otherwise(price_list, name, per_million):
    cost = list_cost(
        Provider("p", {}, (), price_list=price_list), name, BilledUsage(Usage(input=1000))
    )
    assert cost == pytest.approx(per_million / 1000)


def test_tokens_that_are_reported_as_both_read_and_written_count_once():
    meter, details = Meter("chat"), {"cached_tokens": 2161, "cache_write_tokens": 2161}
    meter.body(
        json.dumps({"usage": {"prompt_tokens": 2168, "prompt_tokens_details": details}}).encode()
    )
    assert meter.usage.all_input == 2168


@pytest.mark.parametrize("name", ["num_cached_tokens", "cached_tokens", "prompt_cache_hit_tokens"])
def test_other_servers_names_for_cached_tokens(name):
    meter = Meter("chat")
    meter.body(json.dumps({"usage": {"prompt_tokens": 64, name: 48}}).encode())
    assert meter.usage == Usage(input=16, cache_read=48)


def test_shell_goes_on_after_a_call_that_the_provider_could_not_parse(repo, model):
    garbled = [Failure(400, "tool_use_failed")]
    model.script = lambda call: garbled.pop() if garbled else running(SOLVE)(call)
    trial = repo.eval().experiment(agent="shell", models=["openrouter/a/b"]).trial()
    assert (trial["status"], len(model.calls)) == ("passed", 3)


def test_a_connection_that_breaks_before_the_first_content_is_retried(proxy, model, monkeypatch):
    monkeypatch.setitem(wire_formats.OPENING_EVENTS, "responses", 0)
    replies = [Reply("Lost", cut=True), Reply("At last.")]
    model.script = lambda call: replies.pop(0)
    assert b"At last." in post(proxy, PATHS["responses"], stream=True).read()


@pytest.mark.parametrize(
    ("stated", "sent", "same"),
    [
        ("claude-sonnet-4-6[1m]", "claude-sonnet-4-6", True),
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001", True),
        ("sonnet[1m]", "claude-sonnet-5-6", True),
        ("auto-gemini-3", "gemini-3.8-flash", True),
        ("sonnet", "claude-haiku-4-5", False),
        ("claude-sonnet-5-5", "claude-sonnet-5", False),
    ],
)
def test_which_requests_are_to_the_experiments_model_and_get_its_pricing(stated, sent, same):
    spend = Spend(model=sent, requests=1, usage=Usage(input=10**6), list_cost_usd=1)
    assert spend_cost(spend, stated, Pricing(input=7, output=0)) == (7 if same else 1)
    assert MainConversation(stated).is_its_model(sent) == same
