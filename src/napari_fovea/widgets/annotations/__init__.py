"""Points, shapes, masks and transforms that go with a result."""
