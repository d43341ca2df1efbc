"""What two runs may differ in without a control, and that a file's text never is among it."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ci_evals.gateway.replay.comparer import Comparer
from ci_evals.gateway.replay.masks import MASKS
from ci_evals.gateway.replay.structure import Leaf

ONE, TWO = "2e37ec39-b9c7-4c85-abc1-2cdb1708eedc", "ccd79281-6bf8-4a9a-bb7b-665f60e08de5"
CODEX = "Chunk ID: {}\nWall time: {} seconds\nProcess exited with code {}\n"
CODEX += "Original token count: 9\nOutput:\n"
VARYING = [
    (CODEX.format("f267a6", "0.1", 0), CODEX.format("0c1d2e", "2.5", 0)),
    ("Process running with session ID 44708", "Process running with session ID 1234"),
    ("<command_sessions>running 44708", "<command_sessions>running 1234"),
    (
        "agentId: a1b2 (use SendMessage with to: 'a1b2'",
        "agentId: c3 (use SendMessage with to: 'c3'",
    ),
    ("duration_ms: 41</usage>", "duration_ms: 977</usage>"),
    ("Process Group PGID: 60", "Process Group PGID: 71"),
    ("x-anthropic-billing-header: cch=1", "x-anthropic-billing-header: cch=2"),
    ("Today's date is 2026-12-25.", "Today's date is 2027-01-02."),
    ("<current_date>2026-12-25</current_date>", "<current_date>2027-01-02</current_date>"),
    ("Today's date is Friday, December 25, 2026 (", "Today's date is Saturday, January 2, 2027 ("),
    ("  Today's date: Fri Dec 25 2026", "  Today's date: Sat Jan 02 2027"),
    (
        "<current_datetime>2026-12-25T18:58:11.500Z</current_datetime>",
        "<current_datetime>2027-01-02T01:00:00.000+14:00</current_datetime>",
    ),
    (
        f"/tmp/1798278105188-copilot-tool-output-56-{ONE}.txt",
        f"/tmp/1798278199999-copilot-tool-output-61-{TWO}.txt",
    ),
    (
        "shellId: s, pid: 97, mode: async, status: running, elapsed: 2s",
        "shellId: s, pid: 104, mode: async, status: running, elapsed: 3s",
    ),
    (f"/.copilot/session-state/{ONE}/plan.md", f"/.copilot/session-state/{TWO}/plan.md"),
    (" - OS Version: Linux 6.8.0-azure", " - OS Version: Linux 6.11.0-azure"),
    (
        f"/.claude/projects/-w/{ONE}/tool-results/bgvliyn2t",
        f"/.claude/projects/-w/{TWO}/tool-results/a1b2c3d4e",
    ),
    (
        "Command running in background with ID: b1a2c3d4.",
        "Command running in background with ID: bzy98x7w.",
    ),
    ("-rw-r--r-- 1 me me 9 Nov 14  2023 a.md", "-rw-r--r-- 1 me me 9 Dec 25 21:14 a.md"),
    ("Original token count: 9\nOutput:", "Original token count: 10\nOutput:"),
]


def is_same(recorded, live, *files):
    comparer = Comparer(lambda pieces: any(e in text for e in pieces for text in files), str)
    return comparer.is_same(Leaf(0, recorded, live))


@pytest.mark.parametrize(("recorded", "live"), VARYING)
def test_what_a_cli_or_the_machine_adds_needs_no_control(recorded, live):
    assert is_same(recorded, live)


def test_every_mask_has_an_example():
    unmatched = [m.reason for m in MASKS if not any(m.pattern.search(each) for each, _ in VARYING)]
    assert unmatched == []


@pytest.mark.parametrize(
    ("recorded", "live"),
    [
        ("It takes 5 s.", "It takes 30 s."),
        ("Released 2026-12-25.", "Released 2027-01-02."),
        ("a.md:12:text", "a.md:13:text"),
        ("cat: a: Is a directory\ntext\n", "cat: b: Is a directory\ntext\n"),
        ("a.md\nb.md", "b.md\na.md"),
        (CODEX.format("f267a6", "0.1", 0), CODEX.format("f267a6", "0.1", 1)),
        ("-rw-r--r-- 1 me me 9 Nov 14  2023 a.md", "-rwxr-xr-x 1 me me 9 Nov 14  2023 a.md"),
        ("-rw-r--r-- 1 me me 9 Nov 14  2023 a.md", "-rw-r--r-- 1 me me 99 Nov 14  2023 a.md"),
        ("Compiled successfully in 900ms", "Compiled successfully in 5.1s"),
        (f"x-request-id: {ONE}", f"x-request-id: {TWO}"),
    ],
)
def test_nothing_else_is_masked(recorded, live):
    assert not is_same(recorded, live)


@st.composite
def edited_pages(draw):
    """A page that is full of text which masks match, before and after an edit."""
    pairs = draw(st.lists(st.sampled_from(VARYING), min_size=1, max_size=4))
    page = "\n".join(old for old, _ in pairs)
    if draw(st.booleans()):
        return page, "\n".join(draw(st.sampled_from(pair)) for pair in pairs)
    at, cut = draw(st.integers(0, len(page))), draw(st.integers(0, 2))
    return page, page[:at] + draw(st.text("0123456789abs .\n", max_size=2)) + page[at + cut :]


@settings(max_examples=500)
@given(edited_pages(), st.sampled_from(["", CODEX.format("f267a6", "0.1", 0)]), st.booleans())
def test_no_edit_to_text_that_an_agent_saw_is_masked(pages, envelope, numbered):
    def shown(page):
        lines = (f"{n}\t{line}" if numbered else line for n, line in enumerate(page.split("\n")))
        return envelope + "\n".join(lines)

    old, new = pages
    assume(old != new)
    assert not is_same(shown(old), shown(new), new)
