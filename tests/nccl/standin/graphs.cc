// Graphs of one stream's work. Events and NCCL's kernels cannot be captured.
#include <vector>

#include "standin.h"

struct CUgraph_st {
    cudaStream_t stream;
    std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st {
    std::vector<std::function<void()>> nodes;
};

namespace {

thread_local cudaGraph_t capture;

bool isCapturing(cudaStream_t stream) { return capture != nullptr && capture->stream == stream; }

} // namespace

bool standin::captures(cudaStream_t stream, const std::function<void()> &work) {
    if (isCapturing(stream))
        capture->nodes.push_back(work);
    return isCapturing(stream);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    capture = new CUgraph_st{stream, {}};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) {
    *graph = capture;
    capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    *status = isCapturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

// The versions of this call differ only in later arguments.
#define CAPTURE_INFO(symbol)                                                                       \
    extern "C" cudaError_t as_##symbol(cudaStream_t, cudaStreamCaptureStatus *,                    \
                                       unsigned long long *) asm(#symbol);                         \
    cudaError_t as_##symbol(cudaStream_t stream, cudaStreamCaptureStatus *status,                  \
                            unsigned long long *id) {                                              \
        if (isCapturing(stream) && id != nullptr)                                                  \
            *id = reinterpret_cast<uintptr_t>(capture);                                            \
        return cudaStreamIsCapturing(stream, status);                                              \
    }
CAPTURE_INFO(cudaStreamGetCaptureInfo)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v2)
CAPTURE_INFO(cudaStreamGetCaptureInfo_v3)

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
    *count = graph->nodes.size();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long) {
    *executable = new CUgraphExec_st{graph->nodes};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    for (const auto &node : executable->nodes)
        standin::enqueue(stream, node);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    delete executable;
    return cudaSuccess;
}
