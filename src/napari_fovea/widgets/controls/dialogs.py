"""Asking for a file."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget


def ask_where_to_save(parent: QWidget, title: str, suggestion: str) -> Path | None:
    """A path with the extension of `suggestion`. The dialog asks before it replaces a file."""
    suffix = Path(suggestion).suffix
    dialog = QFileDialog(parent, title, filter=f"*{suffix}")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    # Added by the dialog, so that its question is about the file that will be written.
    dialog.setDefaultSuffix(suffix)
    dialog.selectFile(suggestion)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None
