"""Steps as data: a recipe names its inputs, its steps and what it saves."""

from napari_fovea.recipe.files import load_recipe, save_recipe
from napari_fovea.recipe.model import Recipe, Step
from napari_fovea.recipe.parsing import parse_recipe
from napari_fovea.recipe.running import RecipeResult, UnreliableError, run_recipe

__all__ = [
    "Recipe",
    "RecipeResult",
    "Step",
    "UnreliableError",
    "load_recipe",
    "parse_recipe",
    "run_recipe",
    "save_recipe",
]
