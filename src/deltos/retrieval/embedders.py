"""Turning text into vectors: with a local ONNX model, or an OpenAI-compatible endpoint."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..model.errors import ModelUnavailable
from .embedding_models import ONNX_FILES, model_folder, onnx_file

Vectors = NDArray[np.float32]

#: Seconds that a query may wait for an endpoint, and that a batch of passages may.
_QUERY_TIMEOUT, _BATCH_TIMEOUT = 1.5, 60.0


class Embedder(Protocol):
    """Something that turns texts into vectors."""

    #: Vectors from embedders of different names are never mixed.
    name: str

    def embed(self, texts: Sequence[str], *, urgent: bool = False) -> Vectors:
        """One unit vector for each text. Raises `ModelUnavailable`."""


class LocalEmbedder:
    """An embedder that runs a model in this process, through fastembed."""

    def __init__(self, name: str) -> None:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        self.name = name
        folder = model_folder(name)
        try:
            model_file = onnx_file(folder)
            label = f"deltos/{folder}"
            if all(known["model"] != label for known in TextEmbedding.list_supported_models()):
                TextEmbedding.add_custom_model(
                    model=label,
                    pooling=PoolingType.CLS
                    if _pools_first_token(name, folder)
                    else PoolingType.MEAN,
                    normalization=True,
                    sources=ModelSource(hf=label),
                    dim=_read_json(folder / "config.json")["hidden_size"],
                    model_file=model_file or ONNX_FILES[0],
                )
            self._model = TextEmbedding(
                label, specific_model_path=str(folder), cache_dir=str(folder), threads=1
            )
        except Exception as error:  # fastembed and onnxruntime raise plain exceptions
            raise ModelUnavailable(f"the model in {folder} cannot be loaded: {error}") from error

    def embed(self, texts: Sequence[str], *, urgent: bool = False) -> Vectors:
        # One at a time: no padding is computed, and a quantized model's result does not
        # depend on what else is in the batch.
        return np.array(list(self._model.embed(texts, batch_size=1)), dtype=np.float32)


class EndpointEmbedder:
    """An embedder that calls an OpenAI-compatible HTTP endpoint."""

    def __init__(self, url: str, model: str) -> None:
        import httpx

        key = os.environ.get("DELTOS_EMBEDDING_KEY")
        self.name = f"{model} (endpoint)"
        self._model = model
        self._url = url.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._client = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {})

    def embed(self, texts: Sequence[str], *, urgent: bool = False) -> Vectors:
        import httpx

        try:
            response = self._client.post(
                self._url,
                json={"model": self._model, "input": list(texts)},
                timeout=_QUERY_TIMEOUT if urgent else _BATCH_TIMEOUT,
            )
            if response.is_error:
                raise ModelUnavailable(f"the embedding endpoint answered {response.status_code}")
            data = sorted(response.json()["data"], key=lambda item: item.get("index", 0))
            vectors = np.array([item["embedding"] for item in data], dtype=np.float32)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
                raise ValueError("it is not one vector for each text")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ModelUnavailable(
                f"the embedding endpoint cannot be reached ({type(error).__name__})"
            ) from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelUnavailable(
                f"the embedding endpoint's answer is unusable: {error}"
            ) from error
        unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        return unit


def _pools_first_token(name: str, folder: Path) -> bool:
    pooling = folder / "1_Pooling" / "config.json"
    if pooling.exists():
        return bool(_read_json(pooling).get("pooling_mode_cls_token"))
    return any(family in name.lower() for family in ("bge-", "arctic-embed"))


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
