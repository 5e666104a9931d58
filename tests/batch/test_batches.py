import errno
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from study import (
    MEASURING,
    folder_of,
    noisy,
    pixels,
    recipe_of,
    scene,
    shifted_pair,
    table,
    vessels,
)

import napari_fovea as fovea
from napari_fovea.batch import running, worker
from napari_fovea.batch.state import BatchState, Record, digest, stamp
from napari_fovea.core.explanation import explain
from napari_fovea.recipe.files import as_toml

DENOISE = recipe_of("denoise")
STORED = Path(__file__).with_name("ledger_format_1")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag, attribute):
        return [attributes.get(attribute) for name, attributes in self.tags if name == tag]


@pytest.fixture
def inputs(tmp_path):
    return folder_of(tmp_path / "in", ["a.png", "b.png"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(inputs, out):
    """Runs a batch, and returns the status of each case that it did not skip."""

    def run_(recipe=DENOISE, inputs=inputs, out=out, **options):
        ran = []
        fovea.run_batch(
            recipe, fovea.find_cases(recipe, inputs), out, on_case=ran.append, **options
        )
        return {record.name: record.status for record in ran}

    return run_


def test_a_bad_file_stops_no_other_and_comes_first_on_the_page(run, inputs, out):
    (inputs / "b.png").write_bytes((inputs / "b.png").read_bytes()[:200])
    folder_of(inputs, ["c.png"])
    assert run() == {"a": "done", "b": "failed", "c": "done"}
    np.testing.assert_array_equal(pixels(out / "a_denoised.ome.tif"), fovea.denoise(noisy()).image)
    rows = table(out / "images.csv")
    assert list(rows["results"]) == ["a_denoised.ome.tif", "", "c_denoised.ome.tif"]
    assert "'b.png' is damaged" in rows["message"][1]
    page = Page(out / "report.html")
    assert page.all("article", "class") == ["failed", "done", "done"]
    assert [source[:15] for source in page.all("img", "src")] == ["data:image/jpeg"] * 4
    assert run() == {"b": "failed"}


def test_only_what_is_stale_or_missing_is_redone(run, inputs, out, monkeypatch):
    assert len(run()) == 2
    first = (out / "images.csv").read_bytes()
    assert run() == {}
    assert (out / "images.csv").read_bytes() == first
    fovea.write(noisy(7), inputs / "b.png", overwrite=True)
    assert run() == {"b": "done"}
    np.testing.assert_array_equal(pixels(out / "b_denoised.ome.tif"), fovea.denoise(noisy(7)).image)
    (out / "a_denoised.ome.tif").unlink()
    assert run() == {"a": "done"}
    weaker = recipe_of({"operation": "denoise", "strength": 0.5})
    assert len(run(weaker)) == 2
    monkeypatch.setattr(running, "this_version", lambda: "99")
    assert len(run(weaker)) == 2


def test_a_changed_model_makes_results_stale(run, tmp_path):
    model = shutil.copy(Path(fovea.__file__).parent / "denoising" / "denoiser.onnx", tmp_path)
    recipe = recipe_of({"operation": "denoise", "model": model})
    assert (len(run(recipe)), len(run(recipe))) == (2, 0)
    os.utime(model, (0, 0))
    assert len(run(recipe)) == 2


def test_other_files_and_edited_results_are_replaced_only_on_request(run, out):
    out.mkdir()
    (out / "a_denoised.ome.tif").write_text("mine")
    assert run() == {"a": "failed", "b": "done"}
    (out / "b_denoised.ome.tif").write_text("edited")
    assert run() == {"a": "failed", "b": "failed"}
    assert [(out / f"{name}_denoised.ome.tif").read_text() for name in "ab"] == ["mine", "edited"]
    (out / "images.csv").write_text("my notes")
    with pytest.raises(fovea.InputError, match=r"'images\.csv' exists"):
        run()
    assert run(overwrite=True) == {"a": "done", "b": "done"}


def test_an_input_is_never_replaced_and_results_are_no_inputs(run, inputs):
    folder_of(inputs, ["a_denoised.png"])
    before = (inputs / "a_denoised.png").read_bytes()
    quantised = recipe_of({"operation": "denoise", "output_type": "input"})
    options = {"out": inputs, "file_format": "png", "overwrite": True}
    assert run(quantised, **options) == {"a": "failed", "a_denoised": "done", "b": "done"}
    assert (inputs / "a_denoised.png").read_bytes() == before
    assert run(quantised, **options) == {"a": "failed"}
    assert set(run(out=inputs / "results")) == {"a", "a_denoised", "b"}
    assert run(out=inputs / "results") == {}


def test_inputs_of_one_name_do_not_collide_even_in_separate_runs(run, inputs, out, tmp_path):
    fovea.write(noisy(5), inputs / "A.tif")
    fovea.write(noisy(6), tmp_path / "later" / "b.png")
    assert len(run()) == 3
    assert run(inputs=tmp_path / "later") == {"b_2": "done"}
    results = {pixels(path).tobytes() for path in out.glob("*.ome.tif")}
    assert len({path.name.lower() for path in out.glob("*.ome.tif")}) == len(results) == 4
    assert run() == {}


def test_earlier_results_are_kept_and_a_failed_cases_cannot_pass_for_current(run, inputs, out):
    run()
    earlier = (out / "a_denoised.ome.tif").read_bytes()
    (inputs / "a.png").write_text("broken")
    run()
    assert run(recipe_of({"operation": "denoise", "result": "clean"}))["b"] == "done"
    assert {path.name for path in out.glob("*.tif")} == {"b_denoised.ome.tif", "b_clean.ome.tif"}
    assert (out / "a_denoised.ome.tif.outdated").read_bytes() == earlier


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_ctrl_c_or_a_full_disk_leaves_no_half_and_resumes(run, inputs, out, monkeypatch, stop):
    def write_half(image, path):
        if not path.name.startswith("b"):
            return fovea.write(image, path)
        path.write_bytes(b"half")
        raise stop

    folder_of(inputs, ["c.png"])
    with monkeypatch.context() as patch, pytest.raises(type(stop)):  # noqa: PT012
        patch.setattr(worker, "write", write_half)
        run()
    assert sorted(path.name for path in out.iterdir()) == [".fovea", "a_denoised.ome.tif"]
    assert not BatchState(out).scratch.exists()
    assert list(run()) == ["c", "b"]


def test_a_stop_at_any_rename_resumes_without_a_flag(run, inputs, out, monkeypatch):
    (inputs / "b.png").unlink()
    quick = recipe_of("calibrate")
    left = 0

    def stopping(move):
        def moved(path, target):
            nonlocal left
            if (left := left - 1) == 0:
                raise KeyboardInterrupt
            return move(path, target)

        return moved

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, stopping(getattr(Path, name)))
    for place in range(1, 20):
        left = 0
        fovea.write(noisy(place), inputs / "a.png", overwrite=True)
        left = place
        try:
            run(quick)
        except KeyboardInterrupt:
            assert "failed" not in run(quick).values()
        np.testing.assert_array_equal(pixels(out / "a_calibrated.ome.tif"), noisy(place))
    assert left > 0, "The last run should meet no stop."


def test_two_batches_do_not_share_a_folder(run, out):
    with BatchState(out).opened(), pytest.raises(fovea.InputError, match="Another batch"):
        run()


def test_tables_name_unit_method_and_version_and_names_stay_text(run, out, tmp_path):
    odd = "=SUM(1) &amp; 網膜"
    folder = folder_of(tmp_path / "eyes", [f"{odd}.png"], vessels)
    fovea.write(np.zeros((64, 64), np.uint8), folder / "blank.png")
    recipe = recipe_of(*MEASURING, inputs={"image": {"pixel_size": 0.5, "unit": "um"}})
    assert run(recipe, folder) == {odd: "done", "blank": "flagged"}
    images, segments = table(out / "images.csv"), table(out / "segments.csv")
    expected = fovea.run_recipe(recipe, vessels()).tables["segments"]
    np.testing.assert_allclose(segments["length"], expected["length"], rtol=1e-14)
    for rows in (images, segments):
        assert rows["case"][0] == f"'{odd}"
        assert set(rows["unit"]) == {"µm"}
        assert rows["method"].str.endswith("measure_vessels").all()
        assert set(rows["version"]) == {worker.this_version()}
    assert list(images["segments"]) == [str(len(segments)), ""]
    page = Page(out / "report.html")
    assert odd in page.text
    assert page.all("article", "class") == ["flagged", "done"]


def test_an_unreliable_case_saves_nothing_and_its_name_cannot_leave_the_folder(run, out, tmp_path):
    for name, image in zip("abc", (*shifted_pair(), scene(9)), strict=True):
        fovea.write(image, tmp_path / f"{name}.png")
    (tmp_path / "cases.csv").write_text("case,ct,mri\n../<i>good,a.png,b.png\nbad,a.png,c.png")
    step = {"operation": "register", "fixed": "ct", "moving": "mri", "model": "translation"}
    recipe = recipe_of(step, "denoise", inputs=["ct", "mri"])
    assert run(recipe, tmp_path / "cases.csv") == {"_.__i_good": "done", "bad": "unreliable"}
    assert [path.name for path in tmp_path.rglob("*.tif")] == ["_.__i_good_denoised.ome.tif"]
    assert Page(out / "report.html").all("article", "class") == ["unreliable", "done"]
    assert table(out / "images.csv")["registered.shift_x"][0] == pytest.approx(-4, abs=0.1)
    assert run(recipe, tmp_path / "cases.csv") == {}


def test_nothing_saved_holds_a_patients_details(run, out, tmp_path):
    scan = pydicom.examples.ct
    secrets = {"PatientName": "Secret^Name", "PatientID": "Secret-7", "SeriesDescription": "Secret"}
    for keyword, value in secrets.items():
        setattr(scan, keyword, value)
    scan.save_as(tmp_path / "scan.dcm")
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "scan.dcm").read_bytes()[:-9000])
    files = [tmp_path / "scan.dcm", tmp_path / "cut.dcm"]
    assert run(inputs=files) == {"scan": "done", "cut": "failed"}
    assert not [at for at in out.rglob("*") if at.is_file() and b"Secret" in at.read_bytes()]


def test_the_stored_ledger_of_format_1_is_read_and_a_newer_one_is_refused(out):
    state = BatchState(shutil.copytree(STORED, out / ".fovea").parent)
    record = state.records()["eye"]
    assert (record.name, record.status, record.tables) == ("eye", "done", [])
    assert (record.before[0].caption, record.columns["image.axes"]) == ("image", "YX")
    assert state.has_written(*record.files)
    (path,) = (out / ".fovea" / "cases").iterdir()
    path.write_text(json.dumps({"format": 3}))
    with pytest.raises(fovea.InputError, match="A newer Fovea"):
        state.records()
    path.write_text("")
    assert state.records() == {}


def test_a_named_case_of_format_1_keeps_its_name_only_for_the_same_inputs(run, inputs, out):
    (inputs / "cases.csv").write_text("case,image\neye,a.png")
    method = as_toml(DENOISE), [], {"denoised": "_denoised.ome.tif"}
    image = inputs / "a.png"
    old = Record("eye", "eye", "done", version="0.1.0", place=digest("eye"))
    old.fingerprint = digest(digest(method, "0.1.0"), [(image, stamp(image))])
    with (state := BatchState(out)).opened():
        state.keep(old)
    (inputs / "other.csv").write_text("case,image\neye,b.png")
    assert run(inputs=inputs / "other.csv") == {"eye_2": "done"}
    assert run(inputs=inputs / "cases.csv") == {"eye": "done"}


def test_every_file_that_is_left_out_is_named(inputs, out):
    for name in ("notes.docx", "deep/scan.oib", ".DS_Store"):
        (inputs / name).parent.mkdir(exist_ok=True)
        (inputs / name).write_bytes(b"no image")
    batch = fovea.run_batch(DENOISE, fovea.find_cases(DENOISE, inputs), out)
    assert sorted(name for name, _ in batch.left_out) == ["in/deep/scan.oib", "in/notes.docx"]
    for text in (Page(batch.page).text, " ".join(batch.notes)):
        assert all(name in text for name, _ in batch.left_out)


def test_a_second_study_replaces_neither_images_nor_tables(run, out, tmp_path):
    for seed, study in enumerate("ab"):
        fovea.write(noisy(seed), tmp_path / study / "scan.png")
        os.utime(tmp_path / study / "scan.png", (0, 0))
        (tmp_path / study / "cases.csv").write_text("case,image\n1,scan.png")
        run(inputs=tmp_path / study / "cases.csv")
    for seed, name in enumerate(["1", "1_2"]):
        expected = fovea.denoise(noisy(seed)).image
        np.testing.assert_array_equal(pixels(out / f"{name}_denoised.ome.tif"), expected)
    assert list(table(out / "images_earlier_1.csv")["case"]) == [1]
    assert list(table(out / "images.csv")["case"]) == ["1_2"]


@pytest.mark.parametrize("moved", ["in", "out"])
def test_a_moved_folder_is_neither_run_again_nor_doubled(run, tmp_path, moved):
    run()
    places = {"in": tmp_path / "in", "out": tmp_path / "out"}
    places[moved] = places[moved].rename(tmp_path / "elsewhere")
    assert run(inputs=places["in"], out=places["out"]) == {}
    gentle = recipe_of({"operation": "denoise", "strength": 0.3})
    assert run(gentle, places["in"], places["out"]) == {"a": "done", "b": "done"}
    assert len([at for at in places["out"].iterdir() if at.is_file()]) == 4


def test_results_are_inputs_only_where_there_are_no_others(run, inputs, out):
    run(recipe_of("calibrate"), out=inputs)
    assert set(run()) == {"a", "b"}
    assert set(run(inputs=out, out=out / "again")) == {"a_denoised", "b_denoised"}


def test_each_series_of_a_file_is_a_case(run, out, tmp_path):
    with tifffile.TiffWriter(tmp_path / "plate.ome.tif") as file:
        for seed in range(2):
            file.write(noisy(seed))
    names = list(run(recipe_of("calibrate"), tmp_path / "plate.ome.tif"))
    assert len(names) == 2
    for seed, name in enumerate(names):
        np.testing.assert_array_equal(pixels(out / f"{name}_calibrated.ome.tif"), noisy(seed))


def test_no_folder_above_the_inputs_is_written(run, out, tmp_path):
    folder = folder_of(tmp_path / "Surname" / "scans", ["left/a.png"])
    (folder / "cut.png").write_bytes(b"\x89PNG")
    (folder.parent / "cases.csv").write_text(f"image\n{folder / 'gone.png'}\nscans/left/a.png")
    for given in (folder, folder.parent / "cases.csv"):
        run(inputs=given)
        assert "scans/left/a.png" in list(table(out / "images.csv")["image.file"])
        assert not [at for at in out.rglob("*") if at.is_file() and b"Surname" in at.read_bytes()]


@pytest.mark.parametrize(
    ("number", "words"), [(errno.ENOSPC, "disk is full"), (errno.EACCES, "'images.csv'.*Excel")]
)
def test_a_full_disk_and_an_open_table_get_plain_words(number, words):
    message = explain(OSError(number, os.strerror(number), "/Surname/images.csv"))
    assert re.search(words, message)
    assert "Surname" not in message


def test_another_image_under_an_old_name_or_another_series_replaces_nothing(run, inputs, out):
    keep = recipe_of("calibrate")
    run(keep)
    fovea.write(noisy(7), inputs / "a.png", overwrite=True)
    run(keep)
    np.testing.assert_array_equal(pixels(out / "a_calibrated_earlier_1.ome.tif"), noisy(0))
    with tifffile.TiffWriter(inputs / "plate.ome.tif") as file:
        for seed in range(2):
            file.write(noisy(seed))
    names = [run(keep.with_geometry(series=at), inputs / "plate.ome.tif") for at in (1, 2)]
    assert names == [{"plate": "done"}, {"plate_2": "done"}]


def test_files_of_one_name_are_not_called_after_the_folders_above_them(run, tmp_path):
    files = [fovea.write(noisy(), tmp_path / name / "scan.png") for name in ("Smith", "Jones")]
    assert list(run(inputs=files)) == ["scan", "scan_2"]


def ome_set(folder):
    files = "".join(
        f'<TiffData FirstT="{time}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="t{time}.ome.tif">urn:uuid:{time}</UUID></TiffData>'
        for time in range(2)
    )
    for time in range(2):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{time}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="40" SizeY="32" SizeZ="1" SizeC="1" SizeT="2">{files}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(folder / f"t{time}.ome.tif", noisy(time), description=xml, metadata=None)


HEADERS = {
    "a.nhdr": "NRRD0004\ntype: uint16\ndimension: 2\nsizes: 40 32\nendian: little\n"
    "encoding: raw\ndata file: a.raw\n",
    "a.mhd": "NDims = 2\nDimSize = 40 32\nElementType = MET_USHORT\nElementDataFile = a.raw\n",
}


@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd", "t0.ome.tif"])
def test_a_change_to_the_file_that_holds_the_pixels_makes_results_stale(run, out, tmp_path, name):
    copying, given = recipe_of("calibrate"), tmp_path / name
    holder = tmp_path / ("a.raw" if name in HEADERS else "t1.ome.tif")
    if name in HEADERS:
        given.write_text(HEADERS[name])
        noisy(1).tofile(holder)
    else:
        ome_set(tmp_path)
    assert len(run(copying, given)) == 1
    assert not run(copying, given)
    holder.write_bytes(holder.read_bytes().replace(noisy(1).tobytes(), noisy(2).tobytes()))
    os.utime(holder, (1, 1))
    (case,) = run(copying, given)
    assert (pixels(out / f"{case}_calibrated.ome.tif").reshape(-1, 32, 40)[-1] == noisy(2)).all()


def test_tiles_beyond_the_folder_of_their_list_are_watched(tmp_path):
    (listed := tmp_path / "lists" / "TileConfiguration.txt").parent.mkdir()
    listed.write_text("dim = 2\n../a.png; ; (0, 0)\n")
    folder_of(tmp_path, ["a.png"])
    (case,) = fovea.find_cases(recipe_of("stitch"), listed)
    assert case.watched == [listed.parent, tmp_path / "a.png"]


ROUNDED = {"operation": "denoise", "output_type": "input"}


@pytest.mark.parametrize(
    ("recipe", "image", "ending", "words"),
    [
        (recipe_of(ROUNDED), noisy().astype(np.float32), "png", "not float32"),
        (recipe_of(ROUNDED), noisy().astype(np.int16), "png", "not int16"),
        (recipe_of(ROUNDED), noisy().astype(np.int64), "ome.tif", "cannot hold int64"),
        (recipe_of("segment_vessels"), np.stack([noisy()] * 8), "png", "not a stack"),
        (recipe_of("fuse"), np.stack([noisy()] * 8).astype(float), "png", "not float64"),
    ],
)
def test_a_format_refuses_before_the_work(out, tmp_path, monkeypatch, recipe, image, ending, words):
    monkeypatch.setattr("napari_fovea.recipe.running._run_step", None)
    cases = fovea.find_cases(recipe, fovea.write(image, tmp_path / "a.ome.zarr"))
    assert words in fovea.run_batch(recipe, cases, out, file_format=ending).failures[0].message


@pytest.mark.parametrize(
    "recipe", [DENOISE, recipe_of("segment_vessels", save=["vessels.vesselness"])]
)
def test_a_recipe_that_always_gives_floats_starts_no_batch_of_png(run, out, recipe):
    with pytest.raises(fovea.InputError, match="not float32"):
        run(recipe, file_format="png")
    assert not out.exists()
