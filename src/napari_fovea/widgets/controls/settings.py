"""magicgui controls, built from an operation's parameter records."""

from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from textwrap import fill
from typing import Any

from magicgui import widgets
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_fovea.core.errors import InputError
from napari_fovea.core.parameters import Parameter, parameters
from napari_fovea.widgets.controls.forms import Fold, Form, file_box, typed_path

UNBOUNDED = 1e9
TOOLTIP_WIDTH = 70


class Settings(QWidget):
    """The few settings that matter, over an Advanced fold. `settings[name]` is one control."""

    def __init__(self, operation: Callable[..., object], without: Collection[str] = ()) -> None:
        super().__init__()
        self._records = {
            name: record
            for name, record in parameters(operation).items()
            if record.kind != "data" and name not in without
        }
        self._controls = {name: _control(record) for name, record in self._records.items()}
        self._kept: list[widgets.Widget] = []
        self.advanced, layout = Fold("Advanced"), QVBoxLayout(self)
        self.advanced.hide()
        self._forms = {False: Form(), True: self.advanced.form}
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(self._forms[False])
        layout.addWidget(self.advanced)
        for name, record in self._records.items():
            self.add(self._controls[name], advanced=record.display.advanced)
        for record in self._records.values():
            if record.display.only_with:
                self._controls[record.display.only_with[0]].changed.connect(self._show_what_applies)
        self._show_what_applies()

    def __getitem__(self, name: str) -> Any:
        return self._controls[name]

    def add(self, control: widgets.Widget, *, advanced: bool = False) -> Any:
        """Add a control of the widget's own, which `values` leaves out, and return it."""
        self._kept.append(control)
        control.tooltip = fill(control.tooltip or "", TOOLTIP_WIDTH)
        if isinstance(control, widgets.CheckBox):
            self._forms[advanced].addRow(control.native)
        else:
            self._forms[advanced].add(control.label, control.native)
        if advanced:
            self.advanced.show()
        return control

    def add_switch(self, text: str, tooltip: str, *, advanced: bool = False) -> Any:
        """Add a check box of the widget's own, such as one that asks for another layer."""
        return self.add(widgets.CheckBox(text=text, tooltip=tooltip), advanced=advanced)

    def show_control(self, control: widgets.Widget, shown: bool) -> None:
        for form in self._forms.values():
            if form.indexOf(control.native) >= 0:
                form.show_row(control.native, shown)

    def offer_channels(self, channels: Sequence[tuple[str, int | str]]) -> None:
        """Give each setting that picks a channel these to choose from: labels and their values."""
        for name, record in self._records.items():
            if record.kind == "channel":
                self._controls[name].choices = [(record.display.unset, None), *channels]

    def values(self) -> dict[str, Any]:
        """The operation's keywords. Settings that do not apply are left at their defaults."""
        return {
            name: _value(record, self._controls[name])
            for name, record in self._records.items()
            if self._applies(record)
        }

    def state(self) -> list[object]:
        """What the controls hold, valid or not."""
        return [
            [end.value for end in control] if self._records[name].kind == "pair" else control.value
            for name, control in self._controls.items()
        ]

    def _applies(self, record: Parameter) -> bool:
        if record.display.only_with is None:
            return True
        name, values = record.display.only_with
        return self._controls[name].value in values

    def _show_what_applies(self) -> None:
        for name, record in self._records.items():
            if record.display.only_with:
                self.show_control(self._controls[name], self._applies(record))


def _control(record: Parameter) -> widgets.Widget:
    common = {"name": record.name, "label": record.label, "tooltip": record.help}
    if record.kind == "flag":
        return widgets.CheckBox(
            value=record.default, name=record.name, text=record.label, tooltip=record.help
        )
    if record.kind == "choice":
        choices = [(record.display.unset, None)] * record.optional + [
            (c, c) for c in record.choices
        ]
        return widgets.ComboBox(choices=choices, value=record.default, **common)
    if record.kind == "channel":
        return widgets.ComboBox(choices=[(record.display.unset, None)], **common)
    if record.kind == "path":
        return file_box(record.display.suffix, record.display.unset, **common)
    if record.optional:  # A spin box can show neither "none" nor 1e-9.
        control = widgets.LineEdit(**common)
        control.native.setPlaceholderText(record.display.unset)
        return control
    if record.kind == "pair":
        ends = [_number_box(record, end) for end in record.default]
        control = widgets.Container(widgets=ends, layout="horizontal", labels=False, **common)
        control.margins = (0, 0, 0, 0)
        return control
    return _number_box(record, record.default, **common)


def _number_box(record: Parameter, value: float, **common: str) -> widgets.Widget:
    low = -UNBOUNDED if record.minimum is None else record.minimum
    high = UNBOUNDED if record.maximum is None else record.maximum
    if record.kind == "whole":
        step = int(record.display.step or 1)
        return widgets.SpinBox(value=value, min=int(low), max=int(high), step=step, **common)
    limits = {"min": low, "max": high, "step": record.display.step or 0.1}
    if record.display.slider:
        return widgets.FloatSlider(value=value, **limits, **common)
    box = widgets.FloatSpinBox(**limits, **common)
    # Enough decimals that the default is not rounded to another number.
    box.native.setDecimals(max(_decimals(number) for number in (value, limits["step"], low)))
    box.native.setRange(low, high)
    box.value = value
    return box


def _decimals(number: float) -> int:
    return max(0, -int(Decimal(repr(float(number))).normalize().as_tuple().exponent))


def _value(record: Parameter, control: Any) -> Any:
    if record.kind == "path":
        return typed_path(control)
    if isinstance(control, widgets.LineEdit):
        return _typed_numbers(record, control.value)
    if record.kind == "pair":
        return tuple(end.value for end in control)
    return round(control.value, 9) if record.kind == "number" else control.value


def _typed_numbers(record: Parameter, text: str) -> Any:
    if text.strip().lower() in ("", record.display.unset.lower()):
        return None
    convert = int if record.kind == "whole" else float
    try:
        numbers = tuple(convert(word.strip(",").replace(",", ".")) for word in text.split())
    except ValueError:
        raise InputError(f"{record.label} '{text}' is not a number: correct or empty it.") from None
    return numbers[0] if len(numbers) == 1 else numbers
