"""Running ONNX networks on this machine."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.parallel import thread_count
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array

# Named one by one, in order of preference: onnxruntime also has a provider that calls a cloud.
LOCAL_PROVIDERS = {
    "CUDAExecutionProvider": "CUDA GPU",
    "ROCMExecutionProvider": "ROCm GPU",
    "DmlExecutionProvider": "DirectML GPU",
    "CPUExecutionProvider": "CPU",
}
ERRORS_ONLY = 3


class Network:
    """A loaded ONNX file. Any number of threads may call it."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = ERRORS_ONLY
        options.intra_op_num_threads = thread_count()
        # Idle threads would otherwise spin on the cores that the kernels need next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Under a pattern, the second tile of a size allocates its memory anew, and gains nothing.
        options.enable_mem_pattern = False
        available = onnxruntime.get_available_providers()
        providers = [provider for provider in LOCAL_PROVIDERS if provider in available]
        self._session = onnxruntime.InferenceSession(content, options, providers)

    def __reduce__(self) -> tuple[object, ...]:
        return _from_content, (self._content,)

    @property
    def device(self) -> str:
        """What it runs on. onnxruntime falls back to the CPU when a GPU fails."""
        return LOCAL_PROVIDERS[self._session.get_providers()[0]]

    @property
    def metadata(self) -> Mapping[str, str]:
        return dict(self._session.get_modelmeta().custom_metadata_map)

    def __call__(
        self, inputs: Mapping[str, Float32Array], outputs: Sequence[str]
    ) -> list[Float32Array]:
        checkpoint()
        feeds = {name: np.ascontiguousarray(value, np.float32) for name, value in inputs.items()}
        return list(self._session.run(outputs, feeds))


@lru_cache(maxsize=4)
def _from_content(content: bytes) -> Network:
    return Network(content)


def load_network(path: Path) -> Network:
    """The network in the file `path`, loaded again only if the file has changed."""
    try:
        status = path.stat()
        return _load(path, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error


@lru_cache(maxsize=4)
def _load(path: Path, *_identity: int) -> Network:
    content = path.read_bytes()
    try:
        return Network(content)
    except Exception as error:  # onnxruntime's errors share no other base class.
        raise InputError(f"{path.name} is not a usable ONNX model: choose another.") from error
