"""A variant on an eval."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ci_evals.model.eval import Eval
from ci_evals.model.listing import File, Listing, apart_from, uncovered, without
from ci_evals.model.skills import (
    SKILL_FILE,
    WORKSPACE_FOLDERS,
    merge_skills,
    pages_in_workspace,
    skill_names,
)
from ci_evals.model.variant import Caller, Limits, McpServer, Variant
from ci_evals.model.world import World

Tier = Literal["deterministic", "one-turn", "agent"]


@dataclass(frozen=True, eq=False)
class Cell:
    variant: Variant
    eval: Eval

    @property
    def key(self) -> tuple[str, str]:
        return self.variant.name, self.eval.name

    @property
    def image(self) -> str | None:
        return self.variant.image or self.eval.image

    @property
    def limits(self) -> Limits:
        if self.eval.timeout is None or self.variant.timeout_stated:
            return self.variant.limits
        return replace(self.variant.limits, timeout=self.eval.timeout)

    @property
    def judge(self) -> Caller | None:
        return self.variant.judge if self.eval.judged else None

    @property
    def tier(self) -> Tier:
        if not self.variant.model:
            return "deterministic"
        return "one-turn" if self.eval.one_turn else "agent"

    @cached_property
    def world(self) -> World:
        return self.eval.world | self.variant.world

    @property
    def mcp_servers(self) -> dict[str, McpServer]:
        """The servers that the agent gets. One that calls no model gets none."""
        return {**self.eval.mcp_servers, **self.variant.mcp_servers} if self.variant.model else {}

    @property
    def secret_names(self) -> list[str]:
        """Every variable of the host's that the cell needs, apart from the keys of models."""
        of_servers = (name for each in self.mcp_servers.values() for name in each.variables)
        return sorted({*self.world.secrets, *self.world.setup_secrets, *of_servers})

    def secret_owner(self, name: str) -> str:
        """The eval folder or experiment file that asks for a secret, for messages."""
        of_eval = name in (*self.eval.world.secrets, *self.eval.world.setup_secrets)
        return self.eval.folder if of_eval else self.variant.sources[0]

    @property
    def skills(self) -> Listing:
        """The skills that are installed for the agent."""
        return (
            {}
            if self.variant.without_skills
            else merge_skills(self.eval.skills, self.variant.skills)
        )

    @property
    def skills_dir(self) -> str | None:
        """The folder in the eval's own container whose skills are installed for the agent too."""
        return None if self.variant.without_skills else self.eval.skills_dir

    def skill_pages(self) -> dict[str, File]:
        """The SKILL.md of each skill that is installed or lies in the workspace, by its name."""
        found = {
            k: v for part in self.workspace_parts() for k, v in pages_in_workspace(part).items()
        }
        skills = self.skills
        return found | {name: skills[f"{name}/{SKILL_FILE}"] for name in skill_names(skills)}

    def workspace(self) -> Listing:
        """Every file that the agent starts with."""
        return {path: file for part in self.workspace_parts() for path, file in part.items()}

    def workspace_parts(self) -> tuple[Listing, Listing, Listing]:
        """The workspace as the eval's own files, its `files`, and the experiment's.

        No path is in two of them.
        """
        extra = apart_from(without(self.variant.files, self.eval.exclude), self.eval.hidden)
        own = uncovered(uncovered(self.eval.workspace, self.eval.files), extra)
        # The workspace's own copy of a skill would be a second one, or would spoil a baseline.
        names = ["*"] if self.variant.without_skills else sorted(skill_names(self.skills))
        copies = tuple(f"/{folder}/{name}" for folder in WORKSPACE_FOLDERS for name in names)
        shared = uncovered(self.eval.files, extra)
        return without(own, copies), without(shared, copies), without(extra, copies)
