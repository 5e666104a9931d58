"""The commands behind File > Open Sample."""

from collections.abc import Callable
from functools import partial

from napari_fovea import samples
from napari_fovea.core.image import Image
from napari_fovea.widgets.plugin.files import LayerData, layer_data


def as_layers(sample: Callable[[], list[Image]]) -> list[LayerData]:
    return [layer for image in sample() for layer in layer_data(image)]


focus_stack = partial(as_layers, samples.focus_stack)
pet_and_mri = partial(as_layers, samples.pet_and_mri)
retina_and_angiogram = partial(as_layers, samples.retina_and_angiogram)
noisy_confocal = partial(as_layers, samples.noisy_confocal)
retina = partial(as_layers, samples.retina)
tissue_and_template = partial(as_layers, samples.tissue_and_template)
two_focuses_and_their_mean = partial(as_layers, samples.two_focuses_and_their_mean)
tiles = partial(as_layers, samples.tiles)
drifting_movie = partial(as_layers, samples.drifting_movie)
retina_and_vessels = partial(as_layers, samples.retina_and_vessels)
two_noisy_takes = partial(as_layers, samples.two_noisy_takes)
retina_and_its_parts = partial(as_layers, samples.retina_and_its_parts)
