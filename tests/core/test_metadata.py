import json

import numpy as np
import pytest

from napari_fovea import Image, InputError
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.channels import stack_channels
from napari_fovea.core.image.metadata import LazyFlags, Metadata
from napari_fovea.core.image.serialisation import facts_of, with_facts

DETAILS = Metadata(("DAPI", "GFP"), "counts", modality="SM", window=(0, 9), flags={(2, 1): "dark"})
MOVIE = Image(np.zeros((4, 2, 8, 8)), "TCYX", details=DETAILS)


def test_a_part_keeps_its_own_names_and_flags():
    part = MOVIE.select({"T": slice(1, None), "C": 1})
    assert (part.details.channel_names, part.flags) == (("GFP",), {(1, 0): "dark"})
    assert MOVIE.select({"C": 0}).flags == {}


def test_channels_that_are_split_and_joined_lose_nothing():
    assert stack_channels(MOVIE.channels()).details == DETAILS


def test_a_flag_covers_the_stack_that_its_frame_becomes_part_of():
    assert Calibration("ZCYX").apply(MOVIE).flags[0, 1] == "dark"


def test_lazy_flags_are_found_once_and_only_when_read():
    calls = []
    flags = LazyFlags(lambda: calls.append(1) or {(3, 0): "blurred"})
    part = MOVIE.changed(details=Metadata(flags=flags)).select({"T": 3})
    assert calls == []
    assert (dict(part.flags), len(flags), calls) == ({(0, 0): "blurred"}, 1, [1])


def test_facts_pass_through_json_and_another_programs_keys_are_left():
    bare = Image(MOVIE.data, "TCYX")
    assert with_facts(bare, json.loads(json.dumps(facts_of(MOVIE)))).details == DETAILS
    foreign = {"flags": 3, "window": "hann", "modality": 7, "channel_names": ["one"], "select": "x"}
    assert with_facts(bare, foreign).details == Metadata()


def test_a_channel_is_found_by_name_or_index():
    assert [MOVIE.channel_index(channel) for channel in (" gfp", 0)] == [1, 0]
    assert MOVIE.changed(details=Metadata(("405", "488"))).channel_index(488) == 1
    with pytest.raises(InputError, match="DAPI, GFP"):
        MOVIE.channel_index("RFP")
