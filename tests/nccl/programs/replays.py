"""Only replays a CUDA graph, for longer than its section allows a pause. Then its GPU is stuck."""

import gpu
import torch

import hangwatch


def replay():
    graph.replay()
    torch.cuda.synchronize()


def replay_on_a_stuck_gpu():
    gpu.occupy()
    graph.replay()
    torch.cuda.synchronize()


graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    gpu.occupy(1, torch.cuda.current_stream().cuda_stream)
with hangwatch.section("training", timeout="6s"):
    for _ in range(10):
        replay()
    replay_on_a_stuck_gpu()
