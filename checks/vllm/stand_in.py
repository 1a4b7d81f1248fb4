"""vLLM without its GPU half: its own templates, checks, parsers and adapter loading all run, and
only the tokens are made up."""

import json
import re

import torch
from ray.llm._internal.serve.engines.vllm.vllm_engine import VLLMEngine, _get_vllm_engine_config
from vllm.entrypoints.common.cli_args import FrontendArgs
from vllm.exceptions import LoRAAdapterNotFoundError
from vllm.lora import lora_model
from vllm.lora.peft_helper import PEFTHelper
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.renderers import renderer_from_config
from vllm.v1.engine.input_processor import InputProcessor

lora_model.PIN_MEMORY = False  # It needs a driver.


class Core:
    """Says what the prompt has in «guillemets», or else describes the request in JSON."""

    errored = False

    def __init__(self, config):
        self.vllm_config, self.model_config = config, config.model_config
        self.renderer = renderer_from_config(config)
        self.input_processor = InputProcessor(config, self.renderer)
        self.layers = {}

    async def generate(self, prompt, params, request_id, lora_request=None, **_):
        self.input_processor.process_inputs(
            request_id, prompt, params, supported_tasks=("generate",), lora_request=lora_request
        )
        tokenizer, tokens = self.renderer.tokenizer, prompt["prompt_token_ids"]
        seen = {
            "prompt": tokenizer.decode(tokens),
            "seed": params.seed,
            "schema": params.structured_outputs and params.structured_outputs.json,
            "layers": lora_request and self.layers[lora_request.lora_name],
        }
        quoted = re.search("«(.*)»", seen["prompt"], re.DOTALL)
        whole = tokenizer.encode(quoted[1] if quoted else json.dumps(seen))
        said = whole[: params.max_tokens]
        finish = "stop" if said == whole else "length"
        output = CompletionOutput(0, tokenizer.decode(said), said, None, None, finish_reason=finish)
        yield RequestOutput(request_id, None, tokens, None, [output], finished=True)

    async def add_lora(self, request):
        """As vLLM's worker does."""
        try:
            helper = PEFTHelper.from_local_dir(request.lora_path, self.model_config.max_model_len)
        except FileNotFoundError as error:
            raise LoRAAdapterNotFoundError(request.lora_name, request.lora_path) from error
        helper.validate_legal(self.vllm_config.lora_config)
        projections = {"q_proj", "k_proj", "v_proj", "o_proj"}
        adapter = lora_model.LoRAModel.from_local_checkpoint(
            request.lora_path, projections, helper, device="cpu", dtype=torch.float32
        )
        self.layers[request.lora_name] = sorted(adapter.loras)

    async def get_supported_tasks(self):
        return ("generate",)

    async def check_health(self):
        pass

    def check_admission(self, sequences):
        pass


class Engine(VLLMEngine):
    def _prepare_engine_config(self, context):
        arguments, config = _get_vllm_engine_config(self.llm_config, device_type="cpu")
        frontend = FrontendArgs(**self.llm_config.get_engine_config().frontend_kwargs)
        return arguments, frontend, config

    def _start_async_llm_engine(self, arguments, config, placement_group):
        return Core(config)
