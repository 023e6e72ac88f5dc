"""vLLM as a library. It generates, and then has its workers sync their weights."""

import sys

import vllm
import vllm_stand_in


def sync_weights(llm):
    llm.collective_rpc("update_weights")


model, token = sys.argv[1], int(sys.argv[2])
vllm_stand_in.arrange_as_on_gpus()
llm = vllm.LLM(
    model,
    worker_cls="vllm_stand_in.Worker",
    tensor_parallel_size=2,
    skip_tokenizer_init=True,
    enforce_eager=True,
    enable_prefix_caching=False,
)
(answer,) = llm.generate({"prompt_token_ids": [token]}, vllm.SamplingParams(max_tokens=4))
print("got", answer.outputs[0].token_ids, flush=True)
sync_weights(llm)
