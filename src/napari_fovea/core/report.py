"""What a result says of itself, once, for the panel, the command and the batch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from napari_fovea.core.image import Image

# The table with a row for each frame of a case. All others have a row for each thing found.
IMAGES = "images"


@dataclass(frozen=True)
class Report:
    """`summary` says what was done in a sentence or two, and `choice` names the chosen method.

    `figures` hold for the whole case. A `warning` asks for a look at the result, and a `refusal`
    says why it must not be used. `picture` draws the result for a batch's page.
    """

    summary: str = ""
    choice: str = ""
    figures: dict[str, float | str] = field(default_factory=dict)
    tables: "dict[str, pd.DataFrame]" = field(default_factory=dict)
    warning: str = ""
    refusal: str = ""
    picture: "Callable[[], Image] | None" = None

    @property
    def is_doubtful(self) -> bool:
        return bool(self.warning or self.refusal)

    @property
    def message(self) -> str:
        """All the words, the gravest first."""
        return "\n".join(dict.fromkeys(filter(None, (self.refusal, self.warning, self.summary))))


def report_of(result: object) -> Report:
    """A result that is a bare image or transform has nothing to say."""
    report: Report = getattr(result, "report", Report)()
    return report


def channel_name(place: int, names: tuple[str, ...] = ()) -> str:
    """A channel as people are shown it: by its name, or else numbered from 1."""
    return (names[place] if place < len(names) else "") or f"channel {place + 1}"


def flagged(reasons: Collection[str], frames: int) -> str:
    """The warning for the `reasons` of those among so many `frames` that have a flag."""
    where = f" in {len(reasons)} of {frames} frames" if frames > 1 else ""
    return f"Flagged{where}: {'; '.join(dict.fromkeys(reasons))}." if reasons else ""
