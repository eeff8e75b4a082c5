"""Turning text into vectors: with a local ONNX model, or an OpenAI-compatible endpoint."""

import os
import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..model.errors import ModelUnavailable
from .embedding_models import (
    ONNX_FILES,
    Pooling,
    embedder_name,
    family_config,
    model_folder,
    onnx_file,
    read_config,
)

if TYPE_CHECKING:
    import httpx

Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """Something that turns texts into vectors. Several threads may use it at once."""

    #: Vectors from embedders of different names are never mixed.
    name: str

    def embed(self, texts: Sequence[str], *, urgent: bool = False, query: bool = False) -> Vectors:
        """Return one unit vector for each text, or raise `ModelUnavailable`.

        `urgent` says that a turn is waiting. `query` gives the texts the model's prefix for
        what is asked, in place of that for what is stored.
        """


def _normalized(vectors: NDArray[np.floating[Any]]) -> Vectors:
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    unit: Vectors = (vectors / lengths).astype(np.float32)
    return unit


#: An output of this name is pooled already, and has passed any layers that follow the pooling.
_POOLED_OUTPUT = "sentence_embedding"
_POOLINGS: dict[Pooling, Callable[[NDArray[np.float64]], Any]] = {
    Pooling.MEAN: lambda tokens: tokens.mean(axis=0),
    Pooling.MAX: lambda tokens: tokens.max(axis=0),
    Pooling.CLS: lambda tokens: tokens[0],
    Pooling.LAST_TOKEN: lambda tokens: tokens[-1],
}


class LocalEmbedder:
    """An embedder that runs an ONNX model on the calling thread, and on no other."""

    def __init__(self, name: str) -> None:
        # The runtime reads this when it is imported, and otherwise reports to its maker.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        folder = model_folder(name)
        self.name = embedder_name(name, None)
        self._config = read_config(name)
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            onnxruntime.disable_telemetry_events()
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(self._config.max_tokens)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4  # Failures are raised, and need not be printed too.
            self._session = onnxruntime.InferenceSession(
                str(folder / (onnx_file(folder) or ONNX_FILES[0])),
                options,
                providers=["CPUExecutionProvider"],
            )
        except Exception as error:  # tokenizers and onnxruntime raise plain exceptions
            raise ModelUnavailable(f"the model in {folder} cannot be loaded: {error}") from error
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = _POOLED_OUTPUT if _POOLED_OUTPUT in outputs else outputs[0]
        inputs = self._session.get_inputs()
        self._inputs = {each.name for each in inputs}
        # A decoder's graph takes the attention cache of earlier tokens, of which there are none.
        self._empty_cache = {
            each.name: np.zeros(
                (1, each.shape[1], 0, each.shape[3]),
                np.float16 if "float16" in each.type else np.float32,
            )
            for each in inputs
            if each.name.startswith("past_key_values")
        }

    def embed(self, texts: Sequence[str], *, urgent: bool = False, query: bool = False) -> Vectors:
        prefix = self._config.query_prefix if query else self._config.passage_prefix
        try:
            # One at a time: a quantized model scales each layer by the extremes of its whole
            # input, so in a batch a text's vector would depend on the other texts.
            return _normalized(np.array([self._pooled(prefix + text) for text in texts]))
        except Exception as error:  # as above
            raise ModelUnavailable(f"the model {self.name} failed: {error}") from error

    def _pooled(self, text: str) -> NDArray[np.float64]:
        ids = np.array([self._tokenizer.encode(text).ids or [0]], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones(ids.shape, np.int64),
            "token_type_ids": np.zeros(ids.shape, np.int64),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        feed = {name: value for name, value in known.items() if name in self._inputs}
        output = self._session.run([self._output], feed | self._empty_cache)[0][0]
        tokens = np.atleast_2d(output).astype(np.float64)
        return np.asarray(_POOLINGS[self._config.pooling](tokens))


#: Seconds that a query may wait for an endpoint, and that a batch of passages may.
_QUERY_TIMEOUT, _BATCH_TIMEOUT = 1.5, 60.0
MAX_REQUEST_TEXTS = 64
#: A text that is refused at this length is not refused for its length.
_MIN_CUT_CHARS = 80
_MAX_WAITS = 6
_MAX_WAIT_SECONDS = 120.0
_MAX_REASON_CHARS = 300
_BUSY = (429, 503)
#: Servers agree on no status or wording for "too much at once", so a smaller request is the test.
_MAYBE_TOO_LARGE = (400, 413, 422)


class _RequestRefused(ModelUnavailable):
    """The endpoint refused a request, and might take a smaller one."""


class EndpointEmbedder:
    """An embedder that calls an OpenAI-compatible endpoint, within the limits that it finds."""

    def __init__(self, url: str, model: str) -> None:
        import httpx

        self.name = embedder_name(model, url)
        self._model = model
        self._config = family_config(model)
        self._url = url.rstrip("/").removesuffix("/embeddings") + "/embeddings"
        self._key = os.environ.get("DELTOS_EMBEDDING_KEY")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers)
        #: The batch limit is bisected between a size that was taken and one that was not.
        self._taken, self._refused = MAX_REQUEST_TEXTS, MAX_REQUEST_TEXTS + 1
        #: When the endpoint may be called again, and what it said when it asked for the pause.
        self._busy_until, self._busy_reason = 0.0, ""

    def embed(self, texts: Sequence[str], *, urgent: bool = False, query: bool = False) -> Vectors:
        prefix = self._config.query_prefix if query else self._config.passage_prefix
        waiting = [prefix + text for text in texts]
        answers: list[Vectors] = []
        while waiting:
            batch = waiting[: max(1, (self._taken + self._refused) // 2)]
            try:
                answers.append(self._vectors(self._post(batch, urgent), len(batch)))
            except _RequestRefused:
                if len(batch) > 1:
                    self._refused = len(batch)
                    self._taken = self._taken if self._taken < len(batch) else 0
                    continue
                # The number of texts was not the cause. One long text must not block the rest.
                self._taken, self._refused = MAX_REQUEST_TEXTS, MAX_REQUEST_TEXTS + 1
                answers.append(self._shortened(batch[0], urgent))
            self._taken = max(self._taken, len(batch))
            del waiting[: len(batch)]
        if len({answer.shape[1] for answer in answers}) > 1:
            raise ModelUnavailable("the embedding endpoint gave vectors of different sizes")
        return _normalized(np.concatenate(answers))

    def _shortened(self, text: str, urgent: bool) -> Vectors:
        """Embed as much of the start of a refused text as the endpoint takes."""
        while True:
            text = text[: max(_MIN_CUT_CHARS, len(text) // 2)]
            try:
                return self._vectors(self._post([text], urgent), 1)
            except _RequestRefused:
                if len(text) <= _MIN_CUT_CHARS:
                    raise

    def _post(self, texts: list[str], urgent: bool) -> "httpx.Response":
        """Send one request. Unless it is urgent, wait and repeat it while the endpoint is busy."""
        import httpx

        for attempt in range(_MAX_WAITS + 1):
            if (pause := self._busy_until - time.monotonic()) > 0:
                if urgent or pause > _MAX_WAIT_SECONDS:
                    raise ModelUnavailable(f"{self._busy_reason} (it is busy for {pause:.0f} s)")
                time.sleep(pause)
            try:
                response = self._client.post(
                    self._url,
                    json={"model": self._model, "input": texts},
                    timeout=_QUERY_TIMEOUT if urgent else _BATCH_TIMEOUT,
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise ModelUnavailable(
                    f"the embedding endpoint cannot be reached ({type(error).__name__})"
                ) from error
            if response.is_success:
                return response
            status, reason = response.status_code, self._reason(response, texts)
            message = f"the embedding endpoint answered {status}: {reason}"
            # llama.cpp's server calls an input that is too large an error of its own.
            if status in _MAYBE_TOO_LARGE or (status == 500 and "too large" in reason):
                raise _RequestRefused(message)
            if status not in _BUSY:
                break
            pause = _retry_after(response.headers.get("Retry-After", "")) or 2.0**attempt
            self._busy_until, self._busy_reason = time.monotonic() + pause, message
        raise ModelUnavailable(message)

    def _vectors(self, response: "httpx.Response", count: int) -> Vectors:
        try:
            data = sorted(response.json()["data"], key=lambda item: item.get("index", 0))
            vectors = np.array([item["embedding"] for item in data], dtype=np.float32)
            if vectors.ndim != 2 or len(vectors) != count or not vectors.size:
                raise ValueError("it is not one vector for each text")
            if not np.isfinite(vectors).all():
                raise ValueError("a vector holds something other than a number")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ModelUnavailable(
                f"the embedding endpoint's answer is unusable: {cause}"
            ) from error
        return vectors

    def _reason(self, response: "httpx.Response", texts: list[str]) -> str:
        """Return the server's explanation on one line, without the key or the texts sent.

        Anyone who searches may be shown it, and the texts may be somebody else's.
        """
        try:
            reason = _error_message(response.json())
        except ValueError:
            reason = "" if response.text.lstrip().startswith("<") else response.text
        reason = " ".join(reason.split())
        if self._key:
            reason = reason.replace(self._key, "***")
        reason = "".join(filter(str.isprintable, reason))[:_MAX_REASON_CHARS]
        # Three words in a row make a quotation. One is as likely to be the server's own.
        openings = (re.match(r"\w+\W+\w+\W+\w+|\w{12}", " ".join(t.split())) for t in texts)
        for opening in filter(None, openings):
            if (start := reason.find(opening[0][:24])) >= 0:
                reason = reason[:start] + "…"
        return reason or response.reason_phrase


def _error_message(body: object) -> str:
    """Return the message in an error body, wherever the common servers put it."""
    if isinstance(body, list) and body:
        return _error_message(body[0])
    if isinstance(body, dict):
        messages = (_error_message(body.get(key)) for key in ("message", "error", "detail", "msg"))
        return next(filter(None, messages), "")
    return body if isinstance(body, str) else ""


def _retry_after(header: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, as a number or as a date."""
    try:
        if re.fullmatch(r"\d{1,9}(\.\d+)?", header):
            return float(header)
        moment = parsedate_to_datetime(header)
    except ValueError:
        return None
    seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return seconds if seconds > 0 else None
