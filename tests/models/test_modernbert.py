import json

import numpy as np
import pytest

from seasoned.core.settings import EMBEDDER
from seasoned.models import centring, modernbert
from seasoned.models.onnx_embedder import Encoder


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_it_gives_the_states_that_transformers_gives_but_for_rounding(tmp_path, dtype, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import torch
    from transformers import ModernBertConfig, ModernBertModel

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    layers = {"num_hidden_layers": 4, "global_attn_every_n_layers": 3, "local_attention": 8}
    turns = {"global_rope_theta": 1000.0, "local_rope_theta": 50.0}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    given = sizes | layers | turns | tokens | {"vocab_size": 60, "hidden_activation": "silu"}
    torch.manual_seed(0)
    theirs = ModernBertModel(ModernBertConfig(**given)).eval()
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    theirs.to(getattr(torch, dtype)).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | given
    (tmp_path / "config.json").write_text(json.dumps(config))
    theirs = ModernBertModel.from_pretrained(tmp_path, dtype=torch.float32)

    ours = modernbert.ModernBert(tmp_path)
    session = onnxruntime.InferenceSession(ours.graph())
    for length in 30, 2:
        ids = np.random.default_rng(0).integers(1, 60, (1, length))
        with torch.no_grad():
            wanted = theirs(torch.tensor(ids)).last_hidden_state.numpy()
        [states] = session.run(None, ours.inputs(ids))
        assert np.linalg.norm(states - wanted) < 0.08 * np.linalg.norm(wanted)
    assert modernbert.is_supported(config)
    assert not modernbert.is_supported(config | {"hidden_activation": "gelu"})


@pytest.mark.model
def test_the_default_model_gives_a_text_one_vector_that_is_close_to_that_of_transformers():
    import torch
    from transformers import AutoModel, AutoTokenizer

    name = EMBEDDER.removesuffix(centring.SUFFIX)
    texts = ["Why was my card declined?", "Regnet es morgen? " * 40]
    encoder, tokenizer = Encoder.load(name), AutoTokenizer.from_pretrained(name)
    theirs = AutoModel.from_pretrained(name, dtype=torch.float32)
    for text, ours in zip(texts, encoder.encode(texts), strict=True):
        with torch.no_grad():
            wanted = theirs(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 0].numpy()
        assert ours @ wanted / np.linalg.norm(wanted) > 0.999
        assert (encoder.encode([text])[0] == ours).all()
