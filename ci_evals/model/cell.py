"""A variant on an eval."""

from dataclasses import dataclass, replace
from typing import Literal

from ci_evals.model.eval import Eval
from ci_evals.model.listing import Listing, overlay, without
from ci_evals.model.variant import Caller, Limits, Variant

Tier = Literal["deterministic", "one-turn", "agent"]


@dataclass(frozen=True, eq=False)
class Cell:
    """A variant on an eval."""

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

    def workspace(self) -> Listing:
        """Every file that the agent starts with."""
        extra = without(self.variant.files, self.eval.exclude)
        return overlay(overlay(self.eval.workspace, self.eval.files), extra)
