import io
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from rich.console import Console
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
from napari_fovea.cli import app, console
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.parameters import parameters
from napari_fovea.operations import PUBLIC
from napari_fovea.recipe.files import save_recipe

OPERATIONS = {entry.command: entry for entry in PUBLIC.values()}
# As the command runs where there is neither a viewer nor a cluster.
WITHOUT_QT = """
import sys
sys.modules.update(dict.fromkeys(["napari", "qtpy", "PyQt6", "PySide6", "torch", "distributed"]))
from napari_fovea.cli import app
app()
"""


@pytest.fixture
def fovea_(tmp_path, monkeypatch, capsys):
    """Runs a command in the test's folder, and returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            app(shlex.split(line))
        return stopped.value.code, "".join(capsys.readouterr())

    return run


def test_help_loads_no_method():
    probe = "import sys; from napari_fovea.cli import app; app.help_print([]); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", probe], encoding="utf-8")
    assert all(name in printed for name in (*OPERATIONS, "run", "demo"))
    assert not {"numpy", "numba", "napari"} & set(printed.split())


@pytest.mark.parametrize("command", OPERATIONS)
def test_help_has_every_parameter_with_its_own_words(fovea_, command):
    status, printed = fovea_(f"{command} --help")
    assert status == 0
    for name, record in parameters(OPERATIONS[command].function).items():
        if name not in OPERATIONS[command].switches:  # Such as `--also edges`.
            assert f"--{name.replace('_', '-')}" in printed or name.upper() in printed
            assert record.help[:40] in printed


def test_denoise_gives_the_functions_pixels_with_the_given_geometry(fovea_):
    stack = np.stack([noisy(seed) for seed in range(5)])
    tifffile.imwrite("[b]in.tif", stack, metadata=None)
    status, printed = fovea_("denoise [b]in.tif --out plain.tif")
    assert status == 0
    assert "'[b]in' does not name its axes, so ZYX is a guess" in printed
    model = Path(fovea.__file__).parent / "denoising" / "denoiser.onnx"
    status, printed = fovea_(
        f"denoise [b]in.tif --out new/out.ome.zarr --strength 0.5 --remove-hot-pixels --also edges "
        f"--axes zyx --pixel-size 2x0.5x0.5 --unit um --model '{model}'"
    )
    assert status == 0
    assert "guess" not in printed
    result, expected = (
        fovea.read("new/out.ome.zarr"),
        fovea.denoise(stack, strength=0.5, remove_hot_pixels=True, model=model),
    )
    np.testing.assert_array_equal(result, expected.image)
    np.testing.assert_array_equal(pixels("new/out_edges.ome.zarr"), expected.edges)
    assert (result.spacing, result.units) == ((2, 0.5, 0.5), ("µm",) * 3)
    assert len(list(Path("new").iterdir())) == 2


def test_fuse_takes_its_inputs_together_or_each_as_a_stack(fovea_, tmp_path):
    folder_of(tmp_path / "slices", ["1.png", "2.png"], scene)
    line = "fuse slices/1.png slices/2.png --out f.tif --method pcnn --limits '[[0, 200], null]'"
    assert fovea_(line)[0] == 0
    expected = fovea.fuse([scene(0), scene(1)], "pcnn", limits=[(0, 200), None]).image
    np.testing.assert_array_equal(pixels("f.tif"), expected)
    assert fovea_("fuse slices --each --stacks --method pcnn --out all")[0] == 0
    expected = fovea.fuse(np.stack([scene(0), scene(1)]), "pcnn").image
    np.testing.assert_array_equal(pixels("all/slices_fused.ome.tif"), expected)


def test_register_saves_its_transform_and_nothing_that_is_unreliable(fovea_):
    for name, image in zip("abc", (*shifted_pair(), scene(9)), strict=True):
        fovea.write(image, f"{name}.png")
    assert fovea_("register a.png b.png --model translation --out r.png --also transform")[0] == 0
    expected = fovea.register(*shifted_pair(), "translation")
    np.testing.assert_array_equal(pixels("r.png"), expected.image)
    np.testing.assert_allclose(
        fovea.load_transform(next(Path().glob("r_transform*"))).matrix, expected.transform.matrix
    )
    status, printed = fovea_("register a.png b.png c.png --model translation --out all")
    assert status == 1
    assert "c (unreliable): No alignment was found" in printed.splitlines()[-1]
    assert [path.name for path in Path("all").glob("*.tif")] == ["b_registered.ome.tif"]


def test_a_registered_file_is_fused_without_its_uncovered_border(fovea_):
    fixed, moving = shifted_pair()
    fovea.write(fixed, "a.png"), fovea.write(moving, "b.png")
    assert fovea_("register a.png b.png --model translation --out r.tif")[0] == 0
    assert fovea_("fuse a.png r.tif --method variational --data-term mean --out f.tif")[0] == 0
    np.testing.assert_array_equal(pixels("f.tif"), fixed)


def test_wildcards_work_where_no_shell_expands_them(fovea_, tmp_path):
    folder_of(tmp_path / "[a]", ["s10.png", "s9.png", "other.png"], scene)
    assert fovea_("fuse [a]/s*.png --method pcnn --also source --out f.tif")[0] == 0
    expected = fovea.fuse([scene(1), scene(0)], "pcnn").source
    np.testing.assert_array_equal(pixels("f_source.tif"), expected)
    status, printed = fovea_("fuse none/*.png --out g.tif")
    assert (status, "*.png" in printed) == (1, True)


def test_stabilize_takes_an_unnamed_axis_for_time(fovea_):
    movie = np.stack([scene()[step : step + 80, :80] for step in range(5)])
    tifffile.imwrite("movie.tif", movie, metadata=None)
    status, printed = fovea_("stabilize movie.tif --out all")
    assert status == 0
    assert "TYX is a guess" in printed
    np.testing.assert_array_equal(
        pixels("all/movie_stabilized.ome.tif"), fovea.stabilize(movie).image
    )
    assert len(table("all/drift.csv")) == 5


def test_vessels_then_measure(fovea_):
    fovea.write(vessels(), "eye.png")
    assert fovea_("vessels eye.png --out mask.tif --pixel-size 2 --unit um")[0] == 0
    mask = fovea.segment_vessels(fovea.Image(vessels(), spacing=(2, 2), units="µm")).mask
    np.testing.assert_array_equal(pixels("mask.tif"), mask)
    assert fovea_("measure mask.tif --intensity eye.png --out rows.csv")[0] == 0
    expected = fovea.measure_vessels(mask, intensity=vessels()).segments
    for column in ("length", "mean_intensity"):
        np.testing.assert_allclose(table("rows.csv")[column], expected[column])
    assert table("rows_images.csv")["unit"][0] == "µm"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vessels a.png --out a.png --overwrite", "would change an input"),
        ("vessels a.png --out link.png --overwrite", "would change an input"),
        ("vessels a.png --out b.png", "exists"),
        ("denoise a.png b.png --out c.tif", "give --out a folder"),
        ("denoise a.png --out c.jpg", "no ending that can be written"),
        ("denoise a.png --out c.png", "set its output type to 'input'"),
        ("denoise absent.png --out c.tif", "'absent.png' cannot be opened"),
        ("denoise a.png --out c.tif --strength 7", "at most 3"),
        ("denoise a.png --out c.tif --strenght 1", "--strength"),
        ("denoise a.png --out c.tif --pixel-size wide", "write 0.5"),
        ("fuse a.png b.png --out c.tif --limits [[0,1]", "not JSON"),
        ("measure a.png --out c.tif", "cannot hold a table"),
        ("run absent.toml a.png --out c", "cannot be opened"),
    ],
)
def test_a_refusal_is_a_sentence_and_changes_no_file(fovea_, tmp_path, line, message):
    folder_of(tmp_path, ["a.png", "b.png"])
    Path("link.png").hardlink_to("a.png")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, printed = fovea_(line)
    assert status != 0
    assert message in printed
    assert "Traceback" not in printed
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_demo_hands_on_its_folder(fovea_, monkeypatch):
    folders = []
    monkeypatch.setattr("napari_fovea.demo.demo", folders.append)
    assert [fovea_(line)[0] for line in ("demo", "demo --out here")] == [0, 0]
    assert folders == [None, Path("here")]


def test_a_terminal_shows_the_progress(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, force_interactive=True)
    monkeypatch.setattr(console, "console", terminal)
    with console.progress_bar():
        with stage(0, 0.5):
            pass
        console.say("A line draws the bar again.")
        for _ in range(600):
            if "50%" in terminal.file.getvalue():
                break
            time.sleep(0.05)
    assert "50%" in terminal.file.getvalue()


def test_a_folder_goes_through_a_saved_recipe_to_tables_and_page_though_killed(fovea_, tmp_path):
    names = [f"eye {number}" for number in range(6)]
    folder_of(tmp_path / "eyes", [f"{name}.png" for name in names], vessels)
    recipe = recipe_of(*MEASURING)
    save_recipe(recipe, "recipe.toml")
    line, out = "run recipe.toml eyes --out out", Path("out")
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    command = [sys.executable, "-c", WITHOUT_QT, *line.split()]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        first_line = process.stderr.readline()
        sockets = psutil.Process(process.pid).net_connections()
        process.kill()
    assert (first_line, sockets) == ("done: eye 0\n", [])
    assert not (out / "report.html").exists()
    kept = (out / "eye 0_vessels.ome.tif").stat().st_mtime_ns

    status, printed = fovea_(line)
    assert status == 0
    assert "6 cases: 6 done." in printed
    assert (out / "eye 0_vessels.ome.tif").stat().st_mtime_ns == kept
    segments = table(out / "segments.csv")
    for seed, name in enumerate(names):
        expected = fovea.run_recipe(recipe, vessels(seed))
        mask = pixels(out / f"{name}_vessels.ome.tif")
        np.testing.assert_array_equal(mask, expected.saved["vessels"])
        lengths = segments["length"][segments["case"] == name]
        np.testing.assert_allclose(lengths, expected.tables["segments"]["length"])
    assert list(table(out / "images.csv")["case"]) == names
    assert (out / "report.html").read_text("utf-8").count("<img") == 12
    assert len(list(out.iterdir())) == len(names) + 4
    assert not (out / ".fovea" / "scratch").exists()


def test_a_folder_of_tiles_is_one_case_and_so_are_loose_tiles(fovea_):
    whole = scene(side=144)
    for slide in ("slides/left", "slides/right"):
        for place, (top, left) in enumerate([(0, 0), (0, 64), (64, 0), (64, 64)], 8):
            fovea.write(whole[top : top + 96, left : left + 96], f"{slide}/tile{place}.png")
    layout = "--columns 2 --overlap 33 --no-shading"
    assert fovea_(f"stitch slides {layout} --out all")[0] == 0
    assert list(table("all/images.csv")["case"]) == ["left", "right"]
    loose = " ".join(sorted(map(str, Path("slides/left").iterdir())))
    assert fovea_(f"stitch {loose} {layout} --out loose.tif")[0] == 0
    for path in ("all/left_stitched.ome.tif", "loose.tif"):
        np.testing.assert_allclose(pixels(path), whole, atol=2)
