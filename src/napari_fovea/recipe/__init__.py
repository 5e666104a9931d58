"""Steps as data: a recipe names its inputs, its steps and what it saves."""
