"""What turns a PET scan's values into standardised uptake values (SUV), by body weight."""

from pathlib import Path

import pydicom

from napari_fovea.core.errors import InputError
from napari_fovea.io.formats.dicom.fields import DicomFields

DAY = 86400
PHILIPS_SUV_FACTOR = 0x70531000


def suv_factor(source: Path, file: Path, first_scanned: float | None) -> float:
    """For the series of `file`, whose earliest slice has the clock time `first_scanned`."""
    fields = DicomFields(pydicom.dcmread(file, stop_before_pixels=True, force=True))

    def lacking(what: str) -> InputError:
        return InputError(f"'{source.name}' cannot be given in SUV: it lacks {what}.")

    unit = fields.text("Units")
    if unit == "GML" and fields.text("SUVType") in ("", "BW"):
        return 1.0
    is_philips = unit == "CNTS" and "PHILIPS" in fields.text("Manufacturer")
    if is_philips and (factor := fields.number(PHILIPS_SUV_FACTOR)):
        return factor
    if unit != "BQML":
        raise lacking("values in becquerels per millilitre")
    (record, *_) = fields.first("RadiopharmaceuticalInformationSequence") or [pydicom.Dataset()]
    tracer = DicomFields(record)
    kilograms, dose = (
        fields.number("PatientWeight") or 0,
        tracer.number("RadionuclideTotalDose") or 0,
    )
    if not 0 < kilograms < 1000:
        raise lacking("the patient's weight in kilograms")
    # Some programs write megabecquerels there, which would make every value a million times wrong.
    if dose < 1e4:
        raise lacking("the injected dose in becquerels")
    if (corrected_to := fields.text("DecayCorrection")) == "ADMIN":
        return 1000 * kilograms / dose
    if corrected_to != "START":
        raise lacking("a correction for decay")
    # A series that was reconstructed later can bear that time, and not the scan's.
    starts = [time for time in (fields.clock("Series"), first_scanned) if time is not None]
    injected, half_life = (
        tracer.clock("RadiopharmaceuticalStart"),
        tracer.number("RadionuclideHalfLife"),
    )
    if not starts or injected is None or not half_life:
        raise lacking("the tracer's half-life, or the times of injection and scan")
    # Dates are often absent, or shifted to hide who it was. Only a long-lived tracer needs them.
    if half_life > DAY / 4:
        waited = min(starts) - injected
        if not tracer.first("RadiopharmaceuticalStartDateTime") or not 0 <= waited < 10 * half_life:
            raise lacking("the date of injection")
    else:
        # A dynamic scan starts a little before the injection.
        waited = min((start - injected + DAY / 24) % DAY for start in starts) - DAY / 24
    return float(1000 * kilograms / (dose * 0.5 ** (waited / half_life)))
