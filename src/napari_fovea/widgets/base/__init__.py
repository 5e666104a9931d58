"""The panel that every widget is, with its worker and its preview."""
