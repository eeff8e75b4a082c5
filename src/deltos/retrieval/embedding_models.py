"""Finding, fetching and loading embedding models. A process holds one copy of each."""

import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..model.errors import ModelUnavailable

#: In order of preference.
ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_optimized.onnx", "model.onnx")
_COMPANIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_HUB_TIMEOUT = 20


def model_folder(name: str) -> Path:
    """`name` itself if it is a folder, else its place in the user's cache."""
    given = Path(name).expanduser()
    if given.is_absolute() or given.is_dir():
        return given.resolve()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deltos" / "models"
    return Path(os.environ.get("DELTOS_MODELS") or cache) / name.replace("/", "--")


def onnx_file(folder: Path) -> str | None:
    return next((file for file in ONNX_FILES if (folder / file).is_file()), None)


def is_present(name: str) -> bool:
    return onnx_file(model_folder(name)) is not None


def fetch(name: str) -> None:
    """Download what is missing. The weights come last, so a model is never half there."""
    folder = model_folder(name)
    if is_present(name):
        return
    if folder == Path(name).expanduser().resolve():
        raise ModelUnavailable(f"{folder} holds none of {', '.join(ONNX_FILES)}")

    from huggingface_hub import hf_hub_download

    def download(file: str) -> None:
        hf_hub_download(name, file, local_dir=folder, etag_timeout=_HUB_TIMEOUT)

    def try_download(file: str) -> bool:
        try:
            download(file)
        except Exception:  # the hub's client has several unrelated errors for "no such file"
            return False
        return True

    try:
        for file in _COMPANIONS:
            download(file)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ModelUnavailable(f"the model {name} cannot be fetched: {cause}") from error
    try_download("1_Pooling/config.json")
    if not any(map(try_download, ONNX_FILES)):
        raise ModelUnavailable(f"no ONNX file of {name} could be fetched ({', '.join(ONNX_FILES)})")


if TYPE_CHECKING:
    from .embedders import Embedder

_RETRY_SECONDS = 20.0


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    embedder: "Embedder | None" = None
    failure: ModelUnavailable | None = None
    failed_at: float = 0.0


_slots: dict[tuple[str, str | None], _Slot] = {}


def embedder_for(model: str, url: str | None, *, wait: bool) -> "Embedder":
    """The loaded model. Without `wait`, one that is not loaded yet is `ModelUnavailable`."""
    slot = _slots.setdefault((model, url), _Slot())
    if slot.embedder:
        return slot.embedder
    if url is None and not is_present(model):
        raise ModelUnavailable(f"the model {model} has not been fetched; run `deltos index`")
    if slot.failure and time.monotonic() - slot.failed_at < _RETRY_SECONDS:
        raise slot.failure
    if not wait:
        raise ModelUnavailable("the model is still loading")
    with slot.lock:
        if slot.embedder is None:
            from .embedders import EndpointEmbedder, LocalEmbedder

            try:
                slot.embedder = EndpointEmbedder(url, model) if url else LocalEmbedder(model)
            except ModelUnavailable as error:
                slot.failure, slot.failed_at = error, time.monotonic()
                raise
        return slot.embedder
