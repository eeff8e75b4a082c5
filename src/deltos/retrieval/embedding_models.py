"""Finding, fetching and loading embedding models. A process holds one copy of each."""

import json
import mmap
import os
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from ..model.errors import ModelUnavailable
from ..model.settings import NAMED_MODELS

if TYPE_CHECKING:
    from .embedders import Embedder

#: In order of preference.
ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_optimized.onnx", "model.onnx")
_REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_POOLING_FILE = "1_Pooling/config.json"
_PROMPTS_FILE = "config_sentence_transformers.json"
_LENGTH_FILE = "sentence_bert_config.json"
#: Marks a folder for which the hub has been asked for each of the three files above.
_COMPLETE = ".complete"


def full_name(name: str) -> str:
    """Return the hub's name for a short name such as `multilingual`, and any other as it is."""
    return NAMED_MODELS.get(name.lower(), name)


def model_folder(name: str) -> Path:
    """Return `name` itself if it is a folder, else the model's place in the user's cache."""
    name = full_name(name)
    if _is_folder(name):
        return Path(name).expanduser().resolve()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deltos" / "models"
    return Path(os.environ.get("DELTOS_MODELS") or cache) / name.replace("/", "--")


def _is_folder(name: str) -> bool:
    given = Path(name).expanduser()
    return given.is_absolute() or given.is_dir()


def onnx_file(folder: Path) -> str | None:
    """Return the path of the model's graph within its folder, if it has one."""
    return next((file for file in ONNX_FILES if (folder / file).is_file()), None)


# How a model is meant to be used


class Pooling(StrEnum):
    """How the vectors of a text's tokens become one. The values are sentence-transformers'."""

    MEAN = "mean"
    MAX = "max"
    CLS = "cls"
    LAST_TOKEN = "lasttoken"


@dataclass(frozen=True, slots=True)
class ModelConfig:
    """What a model expects before each text, how many tokens it reads, and how it is pooled."""

    query_prefix: str = ""
    passage_prefix: str = ""
    pooling: Pooling = Pooling.MEAN
    max_tokens: int = 512

    def label(self, name: str) -> str:
        """Return the name to store vectors under, so that those made another way are replaced."""
        notes = [repr(self.passage_prefix)] if self.passage_prefix else []
        if self.pooling not in (Pooling.MEAN, Pooling.CLS):  # Release 0.1 knew only these two.
            notes.append(self.pooling)
        return f"{name} ({', '.join(notes)})" if notes else name


_SEARCH_INSTRUCTION = "Represent this sentence for searching relevant passages: "
#: Families whose ONNX copies and endpoints leave this to the model card. The first match counts.
_FAMILIES = {
    r"\be5-(small|base|large)(?!-instruct)": ModelConfig("query: ", "passage: "),
    r"nomic-embed-text": ModelConfig("search_query: ", "search_document: "),
    r"arctic-embed(2|-\w+-v2)": ModelConfig("query: ", pooling=Pooling.CLS),
    r"arctic-embed|mxbai-embed-large|bge-\w+-en": ModelConfig(
        _SEARCH_INSTRUCTION, pooling=Pooling.CLS
    ),
    r"bge-": ModelConfig(pooling=Pooling.CLS),
    r"qwen3-embedding": ModelConfig(pooling=Pooling.LAST_TOKEN),
}


def family_config(name: str) -> ModelConfig:
    """Return what is known about a model from its name alone."""
    matches = (config for family, config in _FAMILIES.items() if re.search(family, name.lower()))
    return next(matches, ModelConfig())


def read_config(name: str) -> ModelConfig:
    """Return a local model's configuration: what its files say, and else its family's."""
    folder = model_folder(name)
    model, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer_config.json")
    config = family_config(f"{name} {model.get('_name_or_path')}")
    prompts = _read(folder / _PROMPTS_FILE).get("prompts")
    if isinstance(prompts, dict):
        query = _prompt(prompts, "query", "retrieval.query")
        passage = _prompt(prompts, "document", "passage", "corpus", "retrieval.passage")
        if query or passage:
            config = replace(config, query_prefix=query, passage_prefix=passage)
    limits = (
        _read(folder / _LENGTH_FILE).get("max_seq_length"),
        tokenizer.get("max_length"),
        tokenizer.get("model_max_length"),  # 1e30 where the model's authors gave none
        model.get("max_position_embeddings"),
    )
    known = [limit for limit in limits if type(limit) is int and 0 < limit < 2**31]
    return replace(
        config,
        pooling=_pooling(folder / _POOLING_FILE) or config.pooling,
        max_tokens=min(known, default=config.max_tokens),
    )


def _prompt(prompts: dict[str, Any], *keys: str) -> str:
    return next((text for key in keys if isinstance(text := prompts.get(key), str) and text), "")


def _pooling(path: Path) -> Pooling | None:
    """Read the pooling, which is given as `"pooling_mode": "cls"` or as a flag for each mode."""
    settings = _read(path)
    modes = settings.get("pooling_mode") or [
        re.sub(r"^pooling_mode_|_tokens?$", "", key)
        for key, is_on in settings.items()
        if key.startswith("pooling_mode_") and is_on
    ]
    mode = " and ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    try:
        return Pooling(mode) if mode else None
    except ValueError:
        raise ModelUnavailable(
            f"{path} asks for {mode} pooling; Deltos has {', '.join(Pooling)}"
        ) from None


def _read(path: Path) -> dict[str, Any]:
    """Return the JSON object in a model's file, or an empty one if there is no such file."""
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ModelUnavailable(f"{path} cannot be read: {error}") from error
    if not isinstance(found, dict):
        raise ModelUnavailable(f"{path} is not a JSON object")
    return found


def embedder_name(model: str, url: str | None) -> str:
    """Return the name that the model's embedder has, without loading it."""
    if url:
        return ModelConfig(passage_prefix=family_config(model).passage_prefix).label(
            f"{model} (endpoint)"
        )
    return read_config(model).label(full_name(model))


# Fetching

_HUB_TIMEOUT = 20
#: A tensor's `external_data` entry in ONNX's protobuf: the key, then the value's tag and length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
#: A graph that keeps its weights in other files is smaller than this.
_SMALL_GRAPH_BYTES = 8_000_000


def is_present(name: str) -> bool:
    """Say whether the model's files are on disk. This is cheap enough for every turn."""
    folder = model_folder(name)
    graph = onnx_file(folder)
    if graph is None:
        return False
    is_small = (folder / graph).stat().st_size < _SMALL_GRAPH_BYTES
    return not _absent(folder, *_REQUIRED_FILES, *(_data_files(folder, graph) if is_small else ()))


def _absent(folder: Path, *files: str) -> list[str]:
    return [file for file in files if not (folder / file).is_file()]


def _data_files(folder: Path, graph: str) -> list[str]:
    """Return the files in which a graph keeps its weights, such as `onnx/model.onnx_data`."""
    if not (folder / graph).stat().st_size:
        return []
    with (
        (folder / graph).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        names = {data[hit.end() : hit.end() + hit[1][0]] for hit in _LOCATION.finditer(data)}
    paths = (PurePosixPath(name.decode(errors="replace")) for name in sorted(names))
    # The runtime refuses a path that leaves the folder, so none is fetched either.
    inside = (path for path in paths if not path.is_absolute() and ".." not in path.parts)
    return [str(PurePosixPath(graph).parent / path) for path in inside]


def fetch(name: str, *, again: bool = False) -> None:
    """Download the files of a model that are missing, or with `again` all of them."""
    name, folder = full_name(name), model_folder(name)
    graph = onnx_file(folder)
    missing = _absent(folder, *_REQUIRED_FILES, *(_data_files(folder, graph) if graph else ()))
    if _is_folder(name):
        if graph is None:
            raise ModelUnavailable(f"{folder} holds none of {', '.join(ONNX_FILES)}")
        if missing:
            raise ModelUnavailable(f"the model in {folder} lacks {', '.join(missing)}")
    elif again or missing or graph is None:
        _download_model(name, folder, again=again)
    elif name not in NAMED_MODELS.values() and not (folder / _COMPLETE).exists():
        with suppress(ModelUnavailable):  # The model works as it did, also without a network.
            _download_model(name, folder, again=False)


def _download_model(name: str, folder: Path, *, again: bool) -> None:
    """Download the weights last, so that a model is never used without its configuration."""

    def has(file: str) -> bool:
        return (not again and (folder / file).is_file()) or _download(name, file, folder)

    def require(*files: str) -> None:
        for file in files:
            if not has(file):
                raise ModelUnavailable(
                    f"the model {name} cannot be fetched: the hub has no such model, or it lacks "
                    f"{file}, or it needs a token (HF_TOKEN)"
                )

    require(*_REQUIRED_FILES)
    if name not in NAMED_MODELS.values():  # Fitted weights rest on how those two are used.
        for file in (_POOLING_FILE, _PROMPTS_FILE, _LENGTH_FILE):
            has(file)
    on_disk = onnx_file(folder)
    graph = next(filter(has, [on_disk] if on_disk else ONNX_FILES), None)
    if graph is None:
        raise ModelUnavailable(f"the hub has no ONNX file of {name} ({', '.join(ONNX_FILES)})")
    require(*_data_files(folder, graph))
    with suppress(OSError):  # A read-only cache is asked about again, and no more.
        (folder / _COMPLETE).touch()


def _download(name: str, file: str, folder: Path) -> bool:
    """Download one file, and say whether the hub has it. Any other failure is raised."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(
            name,
            file,
            local_dir=folder,
            etag_timeout=_HUB_TIMEOUT,
            force_download=(folder / file).exists(),
        )
    except Exception as error:  # the hub's client has several unrelated errors
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if getattr(response, "status_code", None) in (401, 403, 404):
            return False
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelUnavailable(f"the model {name} cannot be fetched: {cause}") from error
    return True


# Loading

_RETRY_SECONDS = 20.0


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    embedder: "Embedder | None" = None
    failure: ModelUnavailable | None = None
    failed_at: float = 0.0


_slots: dict[tuple[str, str | None, bool], _Slot] = {}


def _slot(model: str, url: str | None) -> _Slot:
    if url:
        return _slots.setdefault((model, url, False), _Slot())
    # When another process completes a model's files, this one must load it anew. Otherwise the
    # two would give it different names, and drop each other's vectors in turn.
    name = full_name(model)
    is_completed = name not in NAMED_MODELS.values() and (model_folder(name) / _COMPLETE).exists()
    return _slots.setdefault((name, None, is_completed), _Slot())


def embedder_for(model: str, url: str | None, *, wait: bool) -> "Embedder":
    """Return the loaded model. Without `wait`, one that is not loaded yet is `ModelUnavailable`."""
    slot = _slot(model, url)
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


def prepare(model: str) -> None:
    """Fetch and load a local model. A cached copy that does not load is downloaded again."""
    fetch(model)
    try:
        embedder_for(model, None, wait=True)
    except ModelUnavailable as error:
        if _is_folder(full_name(model)):
            raise
        try:
            fetch(model, again=True)
        except ModelUnavailable as second:
            raise ModelUnavailable(f"{error}; and {second}") from error
        _slot(model, None).failure = None
        embedder_for(model, None, wait=True)
