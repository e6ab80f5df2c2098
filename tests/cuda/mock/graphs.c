/* The mock's stream capture and graphs, which hold nothing. */
#include "cuda/mock/internal.h"

MOCK(cudaStreamBeginCapture)(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    MAY_FAIL();
    mock_object_check(stream);
    mock_count_objects(1);
    return cudaSuccess;
}

MOCK(cudaStreamEndCapture)(cudaStream_t stream, cudaGraph_t *graph) {
    mock_count_objects(-1); /* even a capture that failed is over now */
    MAY_FAIL();
    *graph = mock_object_new(1);
    return cudaSuccess;
}

MOCK(cudaGraphInstantiateWithFlags)(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    MAY_FAIL();
    mock_object_check(graph);
    *executable = mock_object_new(1);
    return cudaSuccess;
}

MOCK(cudaGraphLaunch)(cudaGraphExec_t executable, cudaStream_t stream) {
    MAY_FAIL();
    mock_object_check(executable);
    mock_stream_check(stream);
    return cudaSuccess;
}

MOCK(cudaGraphDestroy)(cudaGraph_t graph) {
    mock_object_free(graph);
    return cudaSuccess;
}

MOCK(cudaGraphExecDestroy)(cudaGraphExec_t executable) {
    mock_object_free(executable);
    return cudaSuccess;
}
