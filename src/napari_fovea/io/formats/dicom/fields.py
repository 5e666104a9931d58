"""Looking up a frame's fields, wherever its file keeps them."""

from datetime import datetime
from typing import Any

import numpy as np
from pydicom.datadict import tag_for_keyword
from pydicom.dataset import Dataset
from pydicom.valuerep import DT

Vector = tuple[float, ...]

# Where a multi-frame file keeps what a single frame has at its top.
GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "FrameVOILUTSequence",
    "FrameAnatomySequence",
    "FramePixelDataPropertiesSequence",
    "XRayGeometrySequence",
    "MREchoSequence",
    "MRDiffusionSequence",
    "MRImageFrameTypeSequence",
    "CardiacSynchronizationSequence",
)


class DicomFields:
    """A frame's fields: its own, else those that its file's frames share, else the file's."""

    def __init__(self, dataset: Dataset, index: int = 0) -> None:
        own = dataset.get("PerFrameFunctionalGroupsSequence") or ()
        shared = dataset.get("SharedFunctionalGroupsSequence") or ()
        groups = [*own[index : index + 1], *shared[:1]]
        nested = [item for group in groups for name in GROUPS for item in group.get(name) or ()]
        detectors = dataset.get("DetectorInformationSequence") or ()
        self._sources = [*nested, dataset, *detectors[:1]]
        self.index = index

    def first(self, *names: str | int) -> Any:
        """By keyword or by tag."""
        for name in names:
            tag = tag_for_keyword(name) if isinstance(name, str) else name
            for source in self._sources:
                if tag in source.keys() and (value := source[tag].value) not in (None, ""):  # noqa: SIM118
                    return value
        return None

    def text(self, *names: str) -> str:
        return str(self.first(*names) or "").strip().upper()

    def words(self, *names: str) -> tuple[str, ...]:
        return tuple(np.atleast_1d(self.first(*names) or ()).tolist())

    def all_numbers(self, *names: str | int) -> Vector:
        """None of them, unless all are finite numbers."""
        if (found := self.first(*names)) is None:
            return ()
        try:
            values = np.atleast_1d(np.array(found, np.float64))
        except ValueError:
            return ()
        return tuple(values.tolist()) if np.isfinite(values).all() else ()

    def numbers(self, count: int, *names: str | int) -> Vector | None:
        """None unless the field holds `count` finite numbers."""
        return values if len(values := self.all_numbers(*names)) == count else None

    def number(self, *names: str | int) -> float | None:
        return (self.numbers(1, *names) or (None,))[0]

    def of_frame(self, name: str) -> float | None:
        """This frame's entry in a field that has one for each."""
        return next(iter(self.all_numbers(name)[self.index :]), None)

    def clock(self, event: str) -> float | None:
        """The seconds at which an `event` such as "Series" took place. Use only differences."""
        stamp, time = self.text(f"{event}DateTime"), self.text(f"{event}Time").replace(":", "")
        if not stamp and time:
            stamp = (self.text(f"{event}Date").replace(".", "") or "20000101") + time
        try:
            moment = DT(stamp) if len(stamp) > len("20000101") else None
        except ValueError:
            return None
        return (
            moment
            and (datetime.combine(moment.date(), moment.time()) - datetime.min).total_seconds()
        )
