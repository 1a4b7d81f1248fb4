"""The built-in embedder: a sentence-transformers model, run without torch.

ModernBERT models, the default among them, need only their weights. Any other needs an ONNX build.
"""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seasoned.core.batching import Batcher
from seasoned.core.errors import HaltError, OutageError, first_line
from seasoned.core.text import clip
from seasoned.models import modernbert
from seasoned.storage.vectors.base import Vector

DEFAULT_MAX_TOKENS = 256
_MODERNBERT_TOKENS = 256  # It takes thousands, but a recall would then take seconds.

_GRAPHS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER, _LENGTH, _POOLING = (
    "tokenizer.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
# ONNX exports of the same weights, which mirrors of the hub are likelier to have.
_EXPORTS = {"sentence-transformers/all-MiniLM-L6-v2": "Xenova/all-MiniLM-L6-v2"}
_BATCH_TOKENS = 512
_MOST_THREADS = 2  # Every process has an embedder, and they share the machine.
_CHARACTERS_PER_TOKEN = 16  # An upper bound, which limits how much text is tokenized.


class Encoder:
    @classmethod
    def load(cls, name: str) -> Self:
        """Load a model from a folder, or by its name on the Hugging Face hub."""
        try:
            folder = Path(name).expanduser()
            encoder = cls(folder if folder.is_dir() else _fetch(_EXPORTS.get(name, name)))
            encoder.encode(["probe"])
        except Exception as error:  # onnxruntime and tokenizers raise nothing narrower.
            cause = clip(first_line(error), 200)
            raise HaltError(
                f"The embedder {name} cannot be loaded ({cause}): give --embed-model a hub name or "
                f"a folder with {_TOKENIZER} and {_GRAPHS[0]}, or use --embed-base-url."
            ) from error
        return encoder

    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        graph = next((folder / name for name in _GRAPHS if (folder / name).exists()), None)
        from_weights = _is_modernbert(folder)
        if not (graph or from_weights):
            raise FileNotFoundError("it has no ONNX build")
        if not (folder / _TOKENIZER).exists():
            raise FileNotFoundError(f"it has no {_TOKENIZER}")
        self._tokenizer = Tokenizer.from_file(str(folder / _TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._max_tokens = _config(folder / _LENGTH).get("max_seq_length", DEFAULT_MAX_TOKENS)
        self._pooling = _pooling(_config(folder / _POOLING))
        if graph and not from_weights:
            self._network, self._batch_tokens = _network(graph, _bert_inputs), _BATCH_TOKENS
        else:
            model = modernbert.ModernBert(folder)
            self._network = _network(model.graph(), lambda ids, _: model.inputs(ids))
            self._batch_tokens = 0
            self._max_tokens = min(self._max_tokens, _MODERNBERT_TOKENS)

    def encode(self, texts: Sequence[str]) -> Vector:
        tokens = [self._tokens(text) for text in texts]
        rows: dict[int, Vector] = {}
        for batch in _batches(tokens, self._batch_tokens):
            rows.update(zip(batch, self._run([tokens[index] for index in batch]), strict=True))
        return np.stack([rows[index] for index in range(len(texts))])

    def _tokens(self, text: str) -> list[int]:
        """Tokenize, cutting the middle of long text: tasks with one preamble differ at the end."""
        text = clip(text, self._max_tokens * _CHARACTERS_PER_TOKEN)
        ids: list[int] = self._tokenizer.encode(text.encode(errors="replace").decode()).ids
        if len(ids) <= self._max_tokens:
            return ids
        tail = self._max_tokens // 3
        return ids[: self._max_tokens - tail] + ids[-tail:]

    def _run(self, tokens: Sequence[list[int]]) -> Vector:
        lengths = np.array([len(row) for row in tokens])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(tokens)
        states = self._network(ids, mask)
        pooled = states[:, 0] if self._pooling == "cls" else (states * mask[..., None]).sum(axis=1)
        unit: Vector = (pooled / np.linalg.norm(pooled, axis=1, keepdims=True)).astype(np.float32)
        return unit


def _is_modernbert(folder: Path) -> bool:
    config = _config(folder / modernbert.CONFIG)
    return modernbert.is_supported(config) and (folder / modernbert.WEIGHTS).exists()


def _bert_inputs(ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
    return {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def _network(
    graph: Path | bytes, inputs_of: Callable[..., dict[str, NDArray[Any]]]
) -> Callable[[NDArray[np.int64], NDArray[np.bool_]], Vector]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import. By default it reports usage.
    import onnxruntime
    from joblib import cpu_count

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = min(cpu_count(), _MOST_THREADS)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Or idle threads spin.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]

    def run(ids: NDArray[np.int64], mask: NDArray[np.bool_]) -> Vector:
        inputs = inputs_of(ids, mask)
        states: Vector = session.run(None, {name: inputs[name] for name in names})[0]
        return states

    return run


def _batches(tokens: Sequence[list[int]], most_tokens: int) -> Iterator[list[int]]:
    """Group the texts' indices by length, so that little work is spent on padding."""
    batch: list[int] = []
    for index in sorted(range(len(tokens)), key=lambda index: len(tokens[index])):
        if batch and (len(batch) + 1) * len(tokens[index]) > most_tokens:
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _config(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _pooling(config: dict[str, Any]) -> str:
    flags = [key.split("_")[2] for key, on in config.items() if "pooling_mode_" in key and on]
    mode = config.get("pooling_mode") or "+".join(flags) or "mean"
    if mode not in ("mean", "cls"):
        raise ValueError(f"it needs {mode} pooling, and only mean and cls are built in")
    return str(mode)


def _fetch(repository: str) -> Path:
    """Find or download the model. Its weights are fetched last, so having them means having all."""
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        for graph in _GRAPHS:
            if isinstance(cached := try_to_load_from_cache(repository, graph), str):
                return Path(cached.removesuffix(graph))
        cached = try_to_load_from_cache(repository, modernbert.WEIGHTS)
        if isinstance(cached, str) and _is_whole(folder := Path(cached).parent):
            return folder
        if not _download(repository, _TOKENIZER):
            raise FileNotFoundError(f"it is neither a folder nor a hub model with a {_TOKENIZER}")
        _download(repository, _LENGTH)
        _download(repository, _POOLING)
        config = _download(repository, modernbert.CONFIG)
        from_weights = config and modernbert.is_supported(_config(Path(config)))
        if from_weights and (path := _download(repository, modernbert.WEIGHTS)):
            return Path(path).parent
        for graph in _GRAPHS:
            if path := _download(repository, graph):
                return Path(path.removesuffix(graph))
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise FileNotFoundError("it is neither a folder nor a model that the hub offers") from error
    except errors.LocalEntryNotFoundError as error:
        raise FileNotFoundError("it is not in the cache, and the hub did not supply it") from error
    raise FileNotFoundError("it has no ONNX build")


def _is_whole(folder: Path) -> bool:
    """transformers caches the weights without the pooling, and a guess would give other vectors."""
    return _is_modernbert(folder) and all((folder / n).exists() for n in (_TOKENIZER, _POOLING))


def _download(repository: str, file: str) -> str | None:
    """Download a file, or return None if there is none. A mirror says so with a plain 404."""
    from huggingface_hub import constants, errors, hf_hub_download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return hf_hub_download(repository, file)
    except errors.EntryNotFoundError as error:
        for failure in error, error.__cause__:
            if isinstance(failure, errors.HfHubHTTPError) and failure.response.status_code == 404:
                return None
        raise


class OnnxEmbedder:
    """Runs off the event loop, and joins calls that wait together."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._encoder: Encoder | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="embedder")
        self._together = Batcher(self._embed_all)

    async def embed(self, texts: Sequence[str]) -> Vector:
        return await self._together(texts) if texts else (await self.embed([""]))[:0]

    async def close(self) -> None:
        self._thread.shutdown(wait=False)

    async def _embed_all(self, calls: list[Sequence[str]]) -> list[Vector]:
        joined = [text for texts in calls for text in texts]
        try:
            vectors = await asyncio.wrap_future(self._thread.submit(self._encode, joined))
        except HaltError:
            raise
        except Exception as error:  # onnxruntime and tokenizers raise nothing narrower.
            raise OutageError(f"The embedder {self.name} failed: {error}") from error
        ends = np.cumsum([len(texts) for texts in calls])
        # A view would keep the whole batch alive.
        return [rows.copy() for rows in np.split(vectors, ends[:-1])]

    def _encode(self, texts: Sequence[str]) -> Vector:
        self._encoder = self._encoder or Encoder.load(self.name)
        return self._encoder.encode(texts)
