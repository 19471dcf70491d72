"""Captures CUDA graphs, without the garbage collection that makes `torch.cuda.graph` slow."""

import torch


def capture(function):
    """Returns the graph, and the function's result, which each replay rewrites."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            return graph, function()
        finally:
            graph.capture_end()
