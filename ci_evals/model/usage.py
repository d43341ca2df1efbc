"""Token counts."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt


class Usage(BaseModel):
    """Token counts, in buckets that don't overlap. `output` includes reasoning."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    input: NonNegativeInt = 0
    cache_read: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0
    output: NonNegativeInt = 0

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count + getattr(other, name) for name, count in self})
