"""What is left for a user to do after `init`, in the repository that it found."""

from collections.abc import Sequence
from shlex import quote

from ci_evals.config.secrets import JUDGE_KEY, missing_key
from ci_evals.git.repository import CommandError, Repository
from ci_evals.store.layout import RESULTS_FOLDER
from ci_evals.suite.project import Project


def next_steps(project: Project) -> list[str]:
    assert project.repository
    settings, here = project.settings, Repository(project.root)
    providers = [each.provider for each in project.callers if each.provider.key_variables]
    keys = {each.name: _usual_key(each.key_variables) for each in providers}
    unset = {keys[each.name] for each in providers if missing_key(each, project.environment)}
    # With no branch of their own, results are committed.
    private = [".env.local"] * bool(keys) + [f"/{RESULTS_FOLDER}/"] * bool(settings.publish.branch)
    steps = ["ci-evals validate, which proves the evals sound, with no key"]
    if listed := [each for each in private if not _is_ignored(here, each)]:
        steps.append(f"Add {' and '.join(listed)} to .gitignore")
    if unset:
        steps.append(f"Put {' and '.join(f'{each}=…' for each in sorted(unset))} in .env.local")
    live = (e for e in project.variants.values() if e.model and not (e.archived or e.optional))
    if first := min(live, key=lambda each: each.without_skills, default=None):
        steps.append(f"ci-evals smoke {quote(first.name)}, which runs one live trial")
    if not here.text("remote"):
        steps.append("Create the repository on GitHub, and add it as the remote `origin`")
    steps += [f"gh secret set {e}" for e in sorted({*keys.values(), *project.workflow_secrets})]
    if label := settings.workflow.label:
        steps.append(f"gh label create {quote(label)}")
    if settings.workflow.pages:
        steps.append("In the repository's settings, set the source of Pages to GitHub Actions")
    return [
        *steps,
        "Commit, and open a pull request",
        "In branch protection, require the check named `evals`",
    ]


def _usual_key(names: Sequence[str]) -> str:
    """The judge takes its provider's key too, which is the one that a user is likely to have."""
    return next((each for each in names if each != JUDGE_KEY), JUDGE_KEY)


def _is_ignored(here: Repository, pattern: str) -> bool:
    try:
        # This command takes names, and refuses to be told so.
        here.run("check-ignore", "-q", pattern.lstrip("/"), env={"GIT_LITERAL_PATHSPECS": "0"})
    except CommandError:
        return False
    return True
