// Steps that were captured once as CUDA graphs, and are replayed while lengths grow and requests come and go.
#include "tests/backends/server.h"

#ifdef KEYSIEVE_HAS_CUDA
#include <cuda_runtime_api.h>

// More than the 512 after which a short tag would come round again.
enum { REPLAYS = 520, BUSY_BYTES = 1 << 28 };

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

// clang-format off
static const Scenario SCENARIOS[] = {
    {"method=binarypc budget=5%", DTYPE_BF16, 2, 4, 128, .rows = 1, .max_keys = 1400, .bits = 64, .plain_slots = true},
    {"method=binarypc budget=10% recent=2 min-budget=4", DTYPE_F16, 2, 3, 64, .rows = 3, .max_keys = 700, .bits = 32, .page_keys = 16},
    {"method=binarypc budget=8% fit=refined", DTYPE_BF16, 1, 8, 32, .rows = 4, .max_keys = 500, .bits = 128, .has_sinks = true},
    {"method=binarypc budget=5% rerank=3 group=head", DTYPE_BF16, 1, 2, 64, .rows = 2, .max_keys = 900, .bits = 64, .window = 300},
    {"method=dense", DTYPE_BF16, 2, 2, 64, .rows = 3, .max_keys = 400, .page_keys = 1, .softcap = 5},
    {"method=dense", DTYPE_F16, 1, 1, 192, 128, .rows = 2, .max_keys = 600, .has_sinks = true},
    {"method=topk budget=32", DTYPE_BF16, 2, 2, 32, .rows = 3, .max_keys = 700, .page_keys = 256, .tokens_first = true},
    {"method=quest budget=15%", DTYPE_BF16, 3, 2, 64, .rows = 4, .max_keys = 800, .page_keys = 16},
    {"method=streaming budget=64", DTYPE_F16, 8, 1, 16, .rows = 18, .max_keys = 100},
    {"method=binarypc budget=10%", DTYPE_F32, 1, 2, 20, .rows = 2, .max_keys = 300, .bits = 16},
};
// clang-format on

enum { SERVERS = COUNT_OF(SCENARIOS) };

// The global mode makes any allocation or wait during the capture an error.
static cudaGraphExec_t capture(const Server *server, cudaStream_t stream) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    const int status = side_step(&server->sides[0], stream);
    const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
    assert_string_equal(status == KEYSIEVE_OK ? "" : keysieve_error(), "");
    assert_cuda(ended);
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    return runnable;
}

static void change_requests(Server *server) {
    const Scenario *scenario = &server->scenario;
    for (int row = 0; row < scenario->rows; row++) {
        if (server->lengths[row] > 0 && draw_below(150) == 0) server_leave(server, row);
        if (server->lengths[row] == 0 && draw_below(12) == 0)
            server_join(server, row, 1 + draw_below(1 + draw_below(scenario->max_keys - 1)));
    }
    server_advance(server, 1);
}

static void graphs_replayed_side_by_side_equal_the_reference(void) {
    static Server servers[SERVERS];
    cudaGraphExec_t graphs[SERVERS];
    cudaStream_t streams[3]; // two for the steps, and a busy one
    for (int i = 0; i < COUNT_OF(streams); i++)
        assert_cuda(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    void *busy = NULL;
    assert_cuda(cudaMalloc(&busy, BUSY_BYTES));
    // Each is captured before it has run or has a request.
    for (int i = 0; i < SERVERS; i++) {
        server_open(&servers[i], &SCENARIOS[i]);
        graphs[i] = capture(&servers[i], streams[i % 2]);
    }
    for (int replay = 0; replay < REPLAYS; replay++) {
        for (int i = 0; i < SERVERS; i++) change_requests(&servers[i]);
        for (int i = 0; i < 4; i++) assert_cuda(cudaMemsetAsync(busy, replay, BUSY_BYTES, streams[2]));
        for (int i = 0; i < SERVERS; i++) {
            const int turn = (3 * i + replay) % SERVERS;
            assert_cuda(cudaGraphLaunch(graphs[turn], streams[i % 2]));
        }
        int failures = 0;
#pragma omp parallel for reduction(+ : failures)
        for (int i = 0; i < SERVERS; i++) failures += side_step(&servers[i].sides[1], NULL) != KEYSIEVE_OK;
        assert_int_equal(failures, 0);
        assert_cuda(cudaDeviceSynchronize());
        for (int i = 0; i < SERVERS; i++) assert_sides_agree(&servers[i]);
    }
    for (int i = 0; i < SERVERS; i++) {
        assert_cuda(cudaGraphExecDestroy(graphs[i]));
        server_close(&servers[i]);
    }
    for (int i = 0; i < COUNT_OF(streams); i++) assert_cuda(cudaStreamDestroy(streams[i]));
    assert_cuda(cudaFree(busy));
}
#else
static void graphs_replayed_side_by_side_equal_the_reference(void) {
    skip();
}
#endif

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {KERNEL_TEST(graphs_replayed_side_by_side_equal_the_reference)};
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
