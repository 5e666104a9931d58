import pydicom
import pytest
from study import folder_of, recipe_of

import napari_fovea as fovea

ONE = recipe_of("denoise")
TWO = recipe_of({"operation": "register", "fixed": "ct", "moving": "mri"}, inputs=["ct", "mri"])


def names(*arguments, **options):
    return [case.name for case in fovea.find_cases(*arguments, **options)]


def from_table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cases.CSV").write_bytes(text.encode(encoding))
    return fovea.find_cases(TWO, tmp_path / "cases.CSV")


def test_a_folder_gives_its_images_in_natural_order_without_strays(tmp_path):
    folder_of(tmp_path, ["eye 10.png", "eye 2.PNG", "left/a.png", "right/a.png", "z.ome.zarr"])
    for stray in (".DS_Store", "Thumbs.db", "._eye 2.png", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "left" / "up").symlink_to(tmp_path)
    expected = ["eye 2", "eye 10", "left_a", "right_a", "z"]
    assert names(ONE, [tmp_path, tmp_path / "eye 2.PNG"]) == expected


def test_folders_of_slices_are_one_image_on_request(tmp_path):
    folder_of(tmp_path, ["a/1.png", "a/2.png", "b/1.png", "b/2.png"])
    assert names(ONE, tmp_path, stacks=True) == ["a", "b"]


def test_a_dicom_series_is_one_case_and_hides_no_other_image(tmp_path):
    folder_of(tmp_path, ["eye.png", "series/preview.png"])
    for name in ("lone.dcm", "series/1.dcm", "series/IM2"):
        pydicom.examples.ct.save_as(tmp_path / name)
    assert names(ONE, tmp_path) == ["eye", "lone", "series", "preview"]


def test_no_images_or_too_few_are_refused(tmp_path):
    with pytest.raises(fovea.InputError, match="No images were found"):
        fovea.find_cases(ONE, tmp_path)
    with pytest.raises(fovea.InputError, match="takes ct, mri: give 2 images"):
        fovea.find_cases(TWO, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "case,ct,mri\n007,é/ct.nii,é/mr 1.nii\n",
        "\ufeffCase;CT;MRI\r\n007;é\\ct.nii;é\\mr 1.nii\r\n;;\r\n",
        "sep=;\nmri;age;ct;case;\n\né/mr 1.nii;61,5;é/ct.nii;007;\n",
        "Study of March, ct and mri,,\n,,\n case , ct , mri \n007, é/ct.nii, é/mr 1.nii",
        'case\tct\tmri\r007\t"""é/ct.nii"""\t"é/mr 1.nii"\r',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (case,) = from_table(tmp_path, text)
    assert case.name == "007"
    assert case.inputs == {"ct": tmp_path / "é/ct.nii", "mri": tmp_path / "é/mr 1.nii"}


def test_rows_without_a_name_are_named_after_the_file_that_varies(tmp_path):
    cases = from_table(tmp_path, "ct,mri\natlas.nii,1/mr.nii\natlas.nii,2/mr.nii")
    assert [case.name for case in cases] == ["1_mr", "2_mr"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ct,mr\na,b", "No column is called 'mri'.*is 'mr' meant"),
        ("ct,mri,MRI\na,b,c", "Two columns"),
        ("ct,mri\na,b\n\nc,", "Line 4 has no mri"),
        ("ct,mri\na,b,c.nii", "Line 2 has more cells"),
        ("case,ct,mri\nx,a,b\nx,c,d", "lists 'x' 2 times"),
        ("ct,mri\n", "no cases"),
        ("", "no cases"),
        ("ct,mri\né,b", "CSV UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(fovea.InputError, match=message):
        from_table(tmp_path, text, "cp1252")
