"""Builds an ONNX graph for a ModernBERT encoder from its published weights.

A short text's time goes into reading the weights, so the graph keeps them as 8-bit integers. The
token table is most of such a model. It stays in the mapped file, which processes share.
"""

import json
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from seasoned.storage.vectors.base import Vector

CONFIG, WEIGHTS = "config.json", "model.safetensors"

_TABLE = "embeddings.tok_embeddings.weight"
_TYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_UNSEEN = -1e9
_BLOCK = 128
"""How many weights share a scale. Smaller blocks are closer to the original, and slower."""


def is_supported(config: dict[str, Any]) -> bool:
    return (
        (config.get("model_type"), config.get("hidden_activation")) == ("modernbert", "silu")
        and {"global_rope_theta", "local_rope_theta"} <= config.keys()
        and not any(config.get(f"{part}_bias") for part in ("attention", "mlp", "norm"))
    )


class ModernBert:
    def __init__(self, folder: Path) -> None:
        self._folder, self._config = folder, json.loads((folder / CONFIG).read_bytes())
        self._table = _mapped(folder / WEIGHTS)[_TABLE]

    def graph(self) -> bytes:
        """It takes `inputs`, and gives the last state of each token."""
        # The weights get a mapping of their own, which is released once they are copied.
        return _Graph(self._config, _mapped(self._folder / WEIGHTS)).build()

    def inputs(self, ids: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """For a batch of one text. Padding would change how the states are rounded."""
        config, places = self._config, np.arange(ids.shape[1])
        size = config["hidden_size"] // config["num_attention_heads"]
        inputs = {"tokens": self._table[ids]}
        for kind, reach in {"global": len(places), "local": config["local_attention"] // 2}.items():
            speeds = config[f"{kind}_rope_theta"] ** -(np.arange(0, size, 2) / size)
            angles = np.outer(places, speeds)[None]
            inputs[f"{kind}_bias"] = np.where(abs(places[:, None] - places) <= reach, 0, _UNSEEN)
            inputs[f"{kind}_cos"], inputs[f"{kind}_sin"] = np.cos(angles), np.sin(angles)
        return {name: each.astype(np.float32) for name, each in inputs.items()}


class _Graph:
    """Each method adds some operators, and returns the name of their result."""

    def __init__(self, config: dict[str, Any], weights: dict[str, NDArray[Any]]) -> None:
        import onnx

        self._config, self._weights, self._onnx = config, weights, onnx
        self._graph = onnx.GraphProto(name="modernbert")

    def build(self) -> bytes:
        config, helper = self._config, self._onnx.helper
        states = self._norm(self._input("tokens"), "embeddings.norm")
        views = {
            kind: [self._input(f"{kind}_{part}") for part in ("bias", "cos", "sin")]
            for kind in ("global", "local")
        }
        for number in range(config["num_hidden_layers"]):
            layer = f"layers.{number}"
            normed = self._norm(states, f"{layer}.attn_norm") if number else states
            view = views["local" if number % config["global_attn_every_n_layers"] else "global"]
            states = self._add("Add", states, self._attend(normed, f"{layer}.attn", *view))
            normed = self._norm(states, f"{layer}.mlp_norm")
            states = self._add("Add", states, self._feed(normed, f"{layer}.mlp"))
        self._graph.output.add(name=self._norm(states, "final_norm"))
        operators = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self._graph, opset_imports=operators, ir_version=11)
        return bytes(model.SerializeToString())

    def _attend(self, states: str, name: str, bias: str, cos: str, sin: str) -> str:
        heads = self._config["num_attention_heads"]
        *turning, values = self._split(self._linear(states, f"{name}.Wqkv"), 3)
        turned = [self._add("RotaryEmbedding", each, cos, sin, num_heads=heads) for each in turning]
        mixed = self._add("Attention", *turned, values, bias, q_num_heads=heads, kv_num_heads=heads)
        return self._linear(mixed, f"{name}.Wo")

    def _feed(self, states: str, name: str) -> str:
        values, gates = self._split(self._linear(states, f"{name}.Wi"), 2)
        active = self._add("Mul", values, self._add("Sigmoid", values))
        return self._linear(self._add("Mul", active, gates), f"{name}.Wo")

    def _linear(self, states: str, name: str) -> str:
        """At this accuracy level, the states are rounded in blocks too, each token by itself."""
        weight = self._weights[f"{name}.weight"].astype(np.float32)
        rounded = [self._constant(each) for each in _in_blocks(weight)]
        form = {"N": weight.shape[0], "K": weight.shape[1], "bits": 8, "block_size": _BLOCK}
        return self._add(
            "MatMulNBits", states, *rounded, domain="com.microsoft", accuracy_level=4, **form
        )

    def _norm(self, states: str, name: str) -> str:
        scale = self._constant(self._weights[f"{name}.weight"].astype(np.float32))
        return self._add("LayerNormalization", states, scale, epsilon=self._config["norm_eps"])

    def _split(self, states: str, count: int) -> list[str]:
        parts = [f"{states}.{number}" for number in range(count)]
        node = self._onnx.helper.make_node("Split", [states], parts, axis=-1, num_outputs=count)
        self._graph.node.append(node)
        return parts

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self._graph.node)}"
        self._graph.node.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _input(self, name: str) -> str:
        self._graph.input.add(name=name).type.tensor_type.elem_type = self._onnx.TensorProto.FLOAT
        return name

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(value, name))
        return name


def _in_blocks(weight: Vector) -> tuple[NDArray[np.uint8], Vector]:
    """Each row in blocks of bytes, in which 128 stands for zero, and each block's scale."""
    padded = np.pad(weight, [(0, 0), (0, -weight.shape[1] % _BLOCK)])
    blocks = padded.reshape(len(weight), -1, _BLOCK)
    scales = np.maximum(abs(blocks).max(axis=-1) / 127, np.finfo(np.float32).tiny)
    return (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8), scales


def _mapped(path: Path) -> dict[str, NDArray[Any]]:
    """A safetensors file's arrays. The library's own reader would copy them."""
    file = np.asarray(np.memmap(path, mode="r"))
    start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    header, data = json.loads(file[8:start].tobytes()), file[start:]
    header.pop("__metadata__", None)
    return {
        name: data[slice(*each["data_offsets"])].view(_TYPES[each["dtype"]]).reshape(each["shape"])
        for name, each in header.items()
    }
