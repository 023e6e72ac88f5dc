"""A worker for vLLM that needs no kernels and no weights. The rest of vLLM is real.

A request gets the token that it began with, over and over. Some tokens do more to the last worker.
Run as a program, this is the command `vllm`, arranged as on GPUs.
"""

import os
import threading
import time

import torch
from vllm import distributed
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

REPLAYED = 7  # its steps take a while and call nothing of PyTorch's, as a GPU's replayed graph
BLOCKS = 13  # in the step
BLOCKS_LATER = 14  # in the wait for the step's result, once some tokens have gone out
RAISES = 15  # vLLM logs that, and the worker goes back to waiting for orders


def arrange_as_on_gpus():
    """On the CPU, vLLM never forks, schedules ahead, or runs the model in the engine's process."""
    original = CpuPlatform.check_and_update_config

    def keep_choices(config):
        executor = config.parallel_config.distributed_executor_backend
        original(config)
        config.parallel_config.distributed_executor_backend = executor
        config.scheduler_config.async_scheduling = True
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"

    CpuPlatform.check_and_update_config = staticmethod(keep_choices)


class Result(AsyncModelRunnerOutput):
    def __init__(self, tokens, never_comes):
        self.tokens, self.never_comes = tokens, never_comes

    def get_output(self):
        if self.never_comes:
            threading.Event().wait()
        places = {name: at for at, name in enumerate(self.tokens)}
        return ModelRunnerOutput(list(places), places, [[each] for each in self.tokens.values()])


class Worker(WorkerBase):
    def init_device(self):
        size = self.parallel_config.world_size
        self.is_last, self.first_tokens, self.steps_left = self.rank == size - 1, {}, 5
        distributed.init_distributed_environment(
            size, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        distributed.ensure_model_parallel_initialized(size, 1)
        del self.device  # or vLLM would select it

    def load_model(self):
        pass

    def get_supported_tasks(self):
        return ("generate",)

    def get_kv_cache_spec(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def initialize_from_config(self, config):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def execute_model(self, batch):
        for request in batch.scheduled_new_reqs:
            self.first_tokens[request.req_id] = request.prompt_token_ids[0]
        self.tokens = {name: self.first_tokens[name] for name in batch.num_scheduled_tokens}
        if not self.tokens:
            return ModelRunnerOutput([], {})
        if REPLAYED in self.tokens.values():
            time.sleep(0.05)
            return None
        if RAISES in self.tokens.values() and self.is_last:
            raise ValueError("no such expert")
        if BLOCKS in self.tokens.values() and self.is_last:
            self.fetch_expert()
        distributed.tensor_model_parallel_all_reduce(torch.ones(8))
        return None

    def sample_tokens(self, _grammar):
        self.steps_left -= BLOCKS_LATER in self.tokens.values()
        return Result(self.tokens, never_comes=self.steps_left <= 0)

    def fetch_expert(self):
        threading.Event().wait()

    def update_weights(self):
        if self.is_last:
            threading.Event().wait()


if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    arrange_as_on_gpus()
    main()
