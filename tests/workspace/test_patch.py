import threading
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ci_evals.config.settings import Settings
from ci_evals.errors import GraderError
from ci_evals.model.listing import parents
from ci_evals.sandbox.host import HostBackend
from ci_evals.sandbox.protocol import Context, Spec
from ci_evals.sandbox.transfer import Entry, put, put_over, scan
from ci_evals.workspace.patch import Patch, apply_patch, decode_patch, encode_patch, take_patch

NAMES = ["a", "b", ".env", "-x", "é '\"\n$(x)", "\udcff", "deleted.json"]
names = st.sampled_from(NAMES)
entries = st.one_of(
    st.builds(
        Entry, st.binary(max_size=20), st.just("file"), st.sampled_from([0o644, 0o755, 0o600])
    ),
    st.builds(
        Entry, st.sampled_from([b"a", b"../a", b"/nowhere"]), st.just("link"), st.just(0o777)
    ),
    st.just(Entry(b"", "folder", 0o755)),
)
trees = st.dictionaries(
    st.lists(names, min_size=1, max_size=3).map("/".join), entries, max_size=8
).map(
    lambda tree: {path: entry for path, entry in tree.items() if not set(parents(path)) & set(tree)}
)


@pytest.fixture
def sandboxes(repo, tmp_path):
    """Two that all examples share, since starting them takes longer than an example does."""
    backend = HostBackend(
        Context(Settings(), repo.env, repo.root, tmp_path, tmp_path, threading.Event())
    )
    with closing(backend.start(Spec(""))) as agent, closing(backend.start(Spec(""))) as room:
        yield agent, room


def refill(sandbox, tree):
    put_over(sandbox, {}, NAMES)
    put(sandbox, sandbox.workspace, tree)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(trees, trees)
def test_a_patch_takes_any_tree_to_any_other(sandboxes, tmp_path, before, after):
    agent, room = sandboxes
    for sandbox in sandboxes:
        refill(sandbox, before)
    baseline = scan(agent, tmp_path, 1 << 20)
    refill(agent, after)
    apply_patch(room, decode_patch(encode_patch(take_patch(agent, baseline, tmp_path, bytes))))
    result = scan(room, tmp_path, 1 << 20)
    assert result.items == scan(agent, tmp_path, 1 << 20).items
    assert {path: result.entry(path) for path in after} == after


@pytest.mark.parametrize(
    "content",
    [
        encode_patch(Patch({"../outside": Entry(b"x")})),
        encode_patch(Patch({}, ("/etc",))),
        encode_patch(Patch({}, (5,))),
        encode_patch(Patch({"a": Entry(b"x")}))[:-9],
        b"",
    ],
)
def test_a_damaged_patch_is_an_error_and_never_a_grade(content):
    with pytest.raises(GraderError, match="damaged"):
        decode_patch(content)
