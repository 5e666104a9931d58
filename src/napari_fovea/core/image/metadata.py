"""What is known of an image's pixels, beside where they lie and which of them hold data."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Literal

from napari_fovea.core.image.grid import Grid, Index

# Why a frame should not be trusted, by its index along T and its index along C.
Flags = Mapping[tuple[int, int], str]
# What a result's values are: its input's own quantity, a map of something else, or labels.
Quantity = Literal["intensity", "map", "labels"]


class LazyFlags(Flags):
    """The flags of a lazy image, which are found when they are first read."""

    def __init__(self, find: Callable[[], Flags]) -> None:
        self._flags: Flags | Callable[[], Flags] = find

    def _found(self) -> Flags:
        if callable(self._flags):
            self._flags = self._flags()
        return self._flags

    def __getitem__(self, frame: tuple[int, int]) -> str:
        return self._found()[frame]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(self._found())

    def __len__(self) -> int:
        return len(self._found())


@dataclass(frozen=True)
class Metadata:
    """Plain facts about an image, which every operation, layer and file passes on.

    `modality` is the scanner's DICOM code, such as "CT". `channel_names` and `channel_colours`
    ("#rrggbb") have an entry for each index of C, or none. `inverted` images show their lowest
    value as white, and `window` is the range of values that the file asks to be shown. Images with
    different `frame_of_reference` do not share a world. `is_labels` marks values that number
    objects. `guessed_axes` holds the axis letters that the file did not state.
    """

    channel_names: tuple[str, ...] = ()
    intensity_unit: str = ""
    inverted: bool = False
    is_labels: bool = False
    guessed_axes: str = ""
    modality: str = ""
    channel_colours: tuple[str, ...] = ()
    window: tuple[float, ...] = ()
    frame_of_reference: str = ""
    flags: Flags = field(default_factory=dict)

    def select(self, grid: Grid, index: Index) -> "Metadata":
        """The metadata of the part at `index` of an image on `grid`."""
        times, channels = (_chosen(grid, index, axis) for axis in "TC")

        def of_channels(entries: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(entries[at] for at in channels) if len(entries) > 1 else entries

        kept = (axis for axis in self.guessed_axes if isinstance(index.get(axis, slice(0)), slice))
        return replace(
            self,
            channel_names=of_channels(self.channel_names),
            channel_colours=of_channels(self.channel_colours),
            guessed_axes="".join(kept),
            flags=derived_flags(partial(_renumbered, times, channels), self.flags),
        )

    def renamed(self, old: Grid, new: Grid) -> "Metadata":
        """The metadata of the same pixels, whose axes have other names on the `new` grid."""
        places = [(grid.axes.find(axis), grid.size(axis)) for grid in (old, new) for axis in "TC"]
        kept = all(
            was == now or was[1] == now[1] == 1
            for was, now in zip(places[:2], places[2:], strict=True)
        )
        return self if kept else self.for_frames(new, places[1] == places[3])

    def for_frames(self, grid: Grid, same_channels: bool | None = None) -> "Metadata":
        """For other frames than its own, any of which may show what a flagged one did."""
        if same_channels is None:
            same_channels = grid.size("C") in map(len, (self.channel_names, self.channel_colours))
        details = self if same_channels else replace(self, channel_names=(), channel_colours=())
        return replace(details, flags=derived_flags(partial(_on_every_frame, grid), self.flags))

    def for_result(self, quantity: Quantity) -> "Metadata":
        """What still holds for a result on the same pixels."""
        if quantity == "intensity":
            return self
        return Metadata(
            self.channel_names,
            is_labels=quantity == "labels",
            guessed_axes=self.guessed_axes,
            frame_of_reference=self.frame_of_reference,
            flags=self.flags,
        )

    def as_plain(self) -> dict[str, Any]:
        """What is known, as JSON can hold it. This finds lazy flags."""
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        plain["flags"] = [[*map(int, frame), reason] for frame, reason in self.flags.items()]
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in plain.items()
            if value
        }

    def updated(self, plain: Mapping[str, Any], grid: Grid) -> "Metadata":
        """With what `as_plain` gave. What does not fit, such as another program's key, is left."""
        known: dict[str, Any] = {}
        for name, value in plain.items():
            with suppress(TypeError, ValueError):
                match name:
                    case "flags":
                        known[name] = {(int(t), int(c)): str(why) for t, c, why in value}
                    case "window" if len(value) == 2:
                        known[name] = tuple(map(float, value))
                    case "channel_names" | "channel_colours" if len(value) == grid.size("C"):
                        known[name] = tuple(map(str, value))
                    case _ if type(value) in (str, bool) and type(value) is type(
                        getattr(NO_METADATA, name, None)
                    ):
                        known[name] = value
        return replace(self, **known)


NO_METADATA = Metadata()


def derived_flags(derive: Callable[..., Flags], *flags: Flags) -> Flags:
    """`derive(*flags)`, which stays lazy if any of them is."""
    is_lazy = any(isinstance(each, LazyFlags) for each in flags)
    return LazyFlags(partial(derive, *flags)) if is_lazy else derive(*flags)


def _chosen(grid: Grid, index: Index, axis: str) -> range:
    chosen = range(grid.size(axis))[index.get(axis, slice(None)) if axis in grid.axes else 0]
    return chosen if isinstance(chosen, range) else range(chosen, chosen + 1)


def _renumbered(times: range, channels: range, flags: Flags) -> Flags:
    return {
        (times.index(time), channels.index(channel)): reason
        for (time, channel), reason in flags.items()
        if time in times and channel in channels
    }


def _on_every_frame(grid: Grid, flags: Flags) -> Flags:
    reasons = "; ".join(dict.fromkeys(flags.values()))
    return {(at["T"], at["C"]): reasons for at in grid.positions("TC")} if reasons else {}
