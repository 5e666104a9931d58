"""What holds for every operation in the table, tried on its small example."""

import inspect
import json
import pickle
from collections import Counter
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pytest

import napari_fovea as fovea
from napari_fovea.cli import app
from napari_fovea.core.examples import example_of
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import executed_by
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import load
from napari_fovea.core.operation import TRANSFORM
from napari_fovea.core.report import report_of
from napari_fovea.operations import PUBLIC

GAP = slice(0, 9), slice(0, 14)
FACTS = {"modality": "OP", "intensity_unit": "counts", "frame_of_reference": "1.2.3"}
LARGEST_ESTIMATE = 12_000


@pytest.fixture(params=PUBLIC.values(), ids=PUBLIC)
def operation(request):
    return request.param


def each_image(arguments, change, names=None):
    def changed(value):
        if isinstance(value, list | tuple):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, fovea.Image) else value

    return arguments | {name: changed(arguments[name]) for name in names or arguments}


def run(operation, arguments):
    """The result's images by part, its report, and the plans that it delivered."""
    plans = []
    with executed_by(lambda plan: plans.append(plan) or driver.run(plan)):
        result = operation.function(**arguments)
    return images_in(operation, result), report_of(result), plans


def images_in(operation, result):
    parts = operation.parts_of(result).items()
    return {name: part for name, part in parts if isinstance(part, fovea.Image)}


def values(image):
    """With NaN wherever there is no data."""
    return load(image, {}, image.axes).astype(float)


def with_gap(image, fill):
    gap = np.zeros(image.shape, bool)
    gap[image.grid.key(dict(zip("YX", GAP, strict=True)))] = True
    if np.isnan(fill):
        return image.changed(data=np.where(gap, np.float32(fill), image.data))
    pixels = np.where(gap, image.dtype.type(fill), image.data)
    covered = (~gap).any(image.axes.index("S")) if "S" in image.axes else ~gap
    padding = Padding.around(covered, image.axes.replace("S", ""), float(image.dtype.type(fill)))
    return image.changed(data=pixels, padding=padding)


def assert_same_tables(one, other, **tolerance):
    assert one.keys() == other.keys()
    for kind in one:
        pd.testing.assert_frame_equal(one[kind], other[kind], check_dtype=False, **tolerance)


def test_missing_data_stays_missing_and_changes_nothing_beside_it(operation):
    example = example_of(operation)
    (images, report, _), *others = (
        run(
            operation,
            each_image(example, lambda at, fill=fill: with_gap(at, fill), [operation.main]),
        )
        for fill in (0, 255, np.nan)
    )
    for other_images, other_report, _ in others:
        assert_same_tables(report.tables, other_report.tables, rtol=1e-3, atol=1e-3)
        for name, image in images.items():
            rounding = 1.01 if image.dtype.kind in "iu" and not image.is_labels else 1e-2
            np.testing.assert_allclose(values(other_images[name]), values(image), 1e-4, rounding)
    for image in list(images.values())[:1]:
        missing = np.isnan(values(image))
        is_moved = operation.transform or TRANSFORM in operation.slots
        within = dict.fromkeys("YX", slice(3, 6)) | {"T": 0}
        assert missing.any() if is_moved else missing[image.grid.key(within)].all()


def test_metadata_survives(operation):
    def described(image):
        return image.changed(details=replace(image.details, **FACTS, flags={(0, 0): "smudged"}))

    images, _, plans = run(operation, each_image(example_of(operation), described))
    for image in list(images.values())[:1]:
        assert "smudged" in image.flags[0, 0]
        is_intensity = plans and plans[0].outputs[0].quantity == "intensity"
        for name in FACTS if is_intensity else ["frame_of_reference"]:
            assert getattr(image.details, name) == FACTS[name]


def test_the_estimate_is_small_and_no_input_changes(operation):
    def frozen(image):
        pixels = np.array(image.data)
        pixels.flags.writeable = False
        return image.changed(data=pixels)

    _, report, plans = run(operation, each_image(example_of(operation), frozen))
    assert all(len(pickle.dumps(plan.estimates)) < LARGEST_ESTIMATE for plan in plans)
    assert set(report.tables) == set(operation.tables)


def test_lazy_equals_eager(operation):
    def lazy(image):
        data = dask.array.from_array(image.data, [-(-side // 2) for side in image.shape])
        return image.changed(data=data, padding=image.padding)

    example = example_of(operation)
    images, report, _ = run(operation, example)
    result = operation.function(**each_image(example, lazy))
    assert_same_tables(report_of(result).tables, report.tables)
    for name, image in images_in(operation, result).items():
        np.testing.assert_array_equal(values(image), values(images[name]))


def test_the_command_gives_the_functions_result(operation, tmp_path):
    def saved(value, name):
        if isinstance(value, list | tuple):
            return [path for at, item in enumerate(value) for path in saved(item, f"{name}{at}")]
        if isinstance(value, fovea.Image):
            return [str(fovea.write(value, tmp_path / f"{name}.ome.tif"))]
        fovea.save_transform(value, tmp_path / f"{name}.json")
        return [str(tmp_path / f"{name}.json")]

    example, line = example_of(operation), [operation.command]
    for name, slot in operation.slots.items():
        if name in example:
            line += [f"--{name}"] * (not slot.is_required) + saved(example[name], name)
    for name in example.keys() - operation.slots.keys():
        value = example[name]
        line += [f"--{name}={value if isinstance(value, str) else json.dumps(value)}"]
    out = tmp_path / ("out.ome.tif" if operation.parts else "out.csv")
    assert app([*line, "--out", str(out)], result_action="return_value") == 0
    images, report, _ = run(operation, example)
    if images:
        np.testing.assert_array_equal(values(fovea.read(out)), values(next(iter(images.values()))))
    else:
        numbers = report.tables[operation.tables[0]].select_dtypes("number").astype(float)
        np.testing.assert_allclose(pd.read_csv(out)[numbers.columns].astype(float), numbers)


@pytest.mark.parametrize("name", [name for name in fovea.__all__ if name.islower()])
def test_a_public_function_documents_what_it_returns(name):
    function = getattr(fovea, name)
    gives_nothing = inspect.signature(function).return_annotation is None
    assert gives_nothing or "\nReturns\n-------\n" in inspect.getdoc(function)


def test_no_two_classes_share_a_name():
    lines = (
        line
        for file in Path(fovea.__file__).parent.rglob("*.py")
        for line in file.open(encoding="utf-8")
    )
    names = Counter(
        line.split()[1].split("(")[0].strip(":") for line in lines if line.startswith("class ")
    )
    assert [name for name, count in names.items() if count > 1] == []
