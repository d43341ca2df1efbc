"""How an attempt ended, and whose fault that is."""

from dataclasses import replace
from types import SimpleNamespace
from typing import get_args

import pytest

from ci_evals.gateway.ticket import Stop
from ci_evals.model.trial import WHOSE_FAULT, Ending, Trial
from ci_evals.runner.ending import Exit, ending_of
from tests.support.records import attempt, grade

CLEAN_EXIT = Exit(code=0, timeout=600, silence=0, output_tail="", installed=False, turns=0)
CAPPED, OUTAGE = Stop("max_turns", "Out of turns."), Stop("provider_fault", "It answered 500.")
# Each ending, the status of its trial where the graders would pass it, and whether it is retried.
FAULTS = [
    ("finished", "passed", False),
    ("exit_code", "failed", False),
    ("timeout", "failed", False),
    ("max_turns", "failed", False),
    ("trial_usd", "failed", False),
    ("context_overflow", "failed", False),
    ("oversized", "failed", False),
    ("broken_server", "failed", False),
    ("run_usd", "error", False),
    ("needs_model", "error", False),
    ("stale_replay", "error", False),
    ("provider_fault", "error", True),
    ("provider_refusal", "error", False),
    ("account_refusal", "error", False),
    ("safety_block", "error", False),
    ("wrong_model", "error", False),
    ("setup_fault", "error", True),
    ("sandbox_fault", "error", True),
    ("interrupted", "error", False),
]


def ticket(stop=None, trouble=None, requests=0, side=None, switch=None):
    seen = {"stop": stop, "trouble": trouble, "side_trouble": side}
    return SimpleNamespace(**seen, requests=requests, wrong_model_stop=lambda: switch)


def test_every_ending_has_its_row():
    assert set(WHOSE_FAULT) == set(get_args(Ending))
    assert {ending for ending, _, _ in FAULTS} == set(get_args(Ending))


@pytest.mark.parametrize(("ending", "status", "retried"), FAULTS)
def test_only_the_agents_own_doing_fails_a_trial(ending, status, retried):
    assert Trial(attempt(ending=ending), grade("passed")).status == status
    assert WHOSE_FAULT[ending].retry == retried


def test_a_finished_attempt_with_no_grade_is_an_error():
    assert Trial(attempt(), None).status == "error"


@pytest.mark.parametrize(
    ("seen", "account", "ending"),
    [
        ({}, None, "finished"),
        ({}, ticket(), "finished"),
        ({}, ticket(stop=CAPPED), "max_turns"),
        ({}, ticket(trouble=OUTAGE), "provider_fault"),
        ({"code": 1}, ticket(stop=CAPPED, trouble=OUTAGE), "max_turns"),
        ({"code": None}, ticket(trouble=OUTAGE), "provider_fault"),
        ({}, ticket(side=OUTAGE), "finished"),
        ({"code": 1}, ticket(side=OUTAGE), "provider_fault"),
        ({}, ticket(stop=CAPPED, switch=Stop("wrong_model", "")), "wrong_model"),
        ({"code": None}, None, "timeout"),
        ({"code": None, "silence": 119}, ticket(), "timeout"),
        ({"code": None, "silence": 120}, ticket(), "provider_fault"),
        ({"code": None, "timeout": 10, "silence": 4.9}, ticket(), "timeout"),
        ({"code": None, "timeout": 10, "silence": 5}, ticket(), "provider_fault"),
        ({"code": 1}, None, "exit_code"),
        ({"code": 1}, ticket(), "exit_code"),
        ({"code": 1, "installed": True}, None, "sandbox_fault"),
        ({"code": 1, "installed": True, "turns": 1}, None, "exit_code"),
        ({"code": 1, "installed": True}, ticket(requests=1), "exit_code"),
        ({"code": 1, "installed": True, "turns": 1}, ticket(), "sandbox_fault"),
    ],
)
def test_what_the_gateway_saw_outranks_how_the_agent_exited(seen, account, ending):
    assert ending_of(replace(CLEAN_EXIT, **seen), account).ending == ending


@pytest.mark.parametrize("installed", [False, True])
def test_a_crash_is_reported_with_its_code_and_last_words(installed):
    crash = replace(CLEAN_EXIT, code=7, output_tail="No such flag.", installed=installed)
    reason = ending_of(crash, None).reason
    assert "exited with 7" in reason
    assert reason.endswith("\nNo such flag.")
