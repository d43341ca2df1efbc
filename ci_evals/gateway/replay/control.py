"""What controls showed: the places of a recording that vary when nothing has changed."""

from collections.abc import Mapping

from ci_evals.gateway.replay.values import Kind, Value
from ci_evals.model.trial import Versioned

_MOST_VALUES = 8


class Control(Versioned):
    """The findings of one or more controls, as control.json.gz holds them.

    A line is named by a digest of its text and its number, and a place by its line and a position.
    """

    varied: dict[str, tuple[str, ...]] = {}
    """The values that controls printed, at each place where they differed from the recording."""
    unstable: frozenset[str] = frozenset()
    """The lines and requests that differed in a way that can't be forgiven."""
    reproduced: frozenset[str] = frozenset()
    """The ids of the recorded requests that a control made again."""
    agreed: bool = True
    """False if a control got another grade than the recording, so some value did matter."""
    misused: frozenset[Kind] = frozenset()
    """The kinds of value that the model used again in a form that can't be translated."""

    def merged(self, other: "Control") -> "Control":
        varied = {
            place: tuple(
                dict.fromkeys((*other.varied.get(place, ()), *self.varied.get(place, ())))
            )[:_MOST_VALUES]
            for place in self.varied.keys() | other.varied.keys()
        }
        return Control(
            varied=varied,
            unstable=self.unstable | other.unstable,
            reproduced=self.reproduced | other.reproduced,
            agreed=self.agreed and other.agreed,
            misused=self.misused | other.misused,
        )

    def trusts(self, kind: Kind) -> bool:
        return self.agreed and kind not in self.misused

    def for_peers(self) -> "Control":
        """What also holds for the other trials of the recording's cell.

        If only the trials that used a value were drawn again, such trials would become too rare.
        """
        return Control(agreed=self.agreed, misused=self.misused)

    def seen_at(self, place: str, kind: Kind) -> tuple[str, ...]:
        """The values that count as evidence of noise at a place."""
        return self.varied.get(place, ()) if self.trusts(kind) else ()


def control_of(found: Mapping[str, Value], *, confirmed: bool) -> Control:
    """The values that one control found to vary.

    A model may build on an id or a number in ways that no translation can follow, so those count
    only if the control is `confirmed`: it went on to the recording's end, and was graded.
    """
    harmless = ("time", "duration", "layout")
    varied: dict[str, tuple[str, ...]] = {
        place: (e.new,) for place, e in found.items() if confirmed or e.kind in harmless
    }
    lines = frozenset(place.rpartition(":")[0] for place in found.keys() - varied.keys())
    return Control(varied=varied, unstable=lines)
