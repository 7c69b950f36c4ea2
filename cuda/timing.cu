// Short work is replayed from a graph, behind a read that empties L2. Long work runs back to back, because the card
// throttles on power and a lone run would look faster than a server ever sees.
#include "cuda/timing.cuh"

#include <chrono>

namespace {

// A cold graph holds about this many runs, so that the events around it cost each run next to nothing.
constexpr int GRAPH_RUNS = 32;

// Data comes back cold once this many times the size of L2 has been read since.
constexpr int EVICTION_FACTOR = 4;
constexpr int MOST_SAMPLES = 101;
constexpr double LONGEST_GRAPH_US = 10000;

class Events {
    std::vector<cudaEvent_t> events;
    size_t recorded = 0;

  public:
    ~Events() {
        for (cudaEvent_t event : events) cudaEventDestroy(event);
    }
    void rewind() {
        recorded = 0;
    }
    Status record(Cuda &cuda, Error *error) {
        if (recorded == events.size()) {
            cudaEvent_t event = nullptr;
            CUDA_TRY(cudaEventCreate(&event));
            events.push_back(event);
        }
        return cuda_check(cudaEventRecord(events[recorded++], cuda.stream), error);
    }
    // From the event at `place` to the next.
    Status interval(size_t place, double &microseconds, Error *error) const {
        float milliseconds = 0;
        CUDA_TRY(cudaEventSynchronize(events[place + 1]));
        CUDA_TRY(cudaEventElapsedTime(&milliseconds, events[place], events[place + 1]));
        microseconds = 1000.0 * milliseconds;
        return STATUS_OK;
    }
};

class Deadline {
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    double seconds;

  public:
    explicit Deadline(double allowed) : seconds(allowed) {}
    double spent() const {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
               std::max(seconds, 1e-9);
    }
};

__global__ void read_all(const uint4 *words, size_t count, unsigned *never) {
    constexpr int BATCH = 4;
    unsigned mixed = 0;
    const size_t stride = size_t(gridDim.x) * blockDim.x;
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += BATCH * stride) {
        uint4 batch[BATCH];
#pragma unroll
        for (int j = 0; j < BATCH; j++) batch[j] = i + j * stride < count ? words[i + j * stride] : uint4{};
        for (const uint4 &word : batch) mixed ^= word.x ^ word.y ^ word.z ^ word.w;
    }
    if (never) *never = mixed;
}

Status read_buffer(Cuda &cuda, const Buffer &buffer, Error *error) {
    return launch(cuda, error, {dim3(4 * cuda.multiprocessors), 512}, read_all,
                  reinterpret_cast<const uint4 *>(buffer.memory), buffer.size / sizeof(uint4), nullptr);
}

Status reserve_filled(Cuda &cuda, Buffer &buffer, size_t size, Error *error) {
    if (buffer.size >= size) return STATUS_OK;
    TRY(buffer.reserve(size, error));
    return cuda_check(cudaMemsetAsync(buffer.memory, 0x5A, size, cuda.stream), error);
}

// Reading leaves no dirty lines, whose write-back the timed work would pay for.
Status evict_l2(Cuda &cuda, Error *error) {
    TRY(reserve_filled(cuda, cuda.cache_filler, EVICTION_FACTOR * cuda.l2_bytes, error));
    return read_buffer(cuda, cuda.cache_filler, error);
}

Status run_copies(const TimedWork &work, int runs, Error *error) {
    for (int run = 0; run < runs; run++) TRY(work.run(work.context, run % work.copies, error));
    return STATUS_OK;
}

class Graph {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;

  public:
    ~Graph() {
        if (runnable) cudaGraphExecDestroy(runnable);
        if (graph) cudaGraphDestroy(graph);
    }
    Status capture(Cuda &cuda, const TimedWork &work, int runs, Error *error) {
        CUDA_TRY(cudaStreamBeginCapture(cuda.stream, cudaStreamCaptureModeRelaxed));
        const Status status = run_copies(work, runs, error);
        const cudaError_t ended = cudaStreamEndCapture(cuda.stream, &graph);
        TRY(status);
        CUDA_TRY(ended);
        return cuda_check(cudaGraphInstantiate(&runnable, graph), error);
    }
    Status replay(Cuda &cuda, Error *error) const {
        return cuda_check(cudaGraphLaunch(runnable, cuda.stream), error);
    }
};

template <class Body> Status time_once(Cuda &cuda, Events &events, double &microseconds, Error *error, Body body) {
    events.rewind();
    TRY(events.record(cuda, error));
    TRY(body());
    TRY(events.record(cuda, error));
    return events.interval(0, microseconds, error);
}

// Calls `sample(microseconds)` for a quarter of the time to warm up, and then for the rest.
template <class Sample>
Status collect(Cuda &cuda, const TimedWork &work, std::vector<double> &samples, Error *error, Sample sample) {
    double microseconds = 0;
    const Deadline warm_up(work.seconds / 4);
    do TRY(sample(microseconds));
    while (warm_up.spent() < 1);
    const size_t most = work.sustained ? SIZE_MAX : MOST_SAMPLES;
    for (const Deadline end(work.seconds); samples.size() < 3 || (end.spent() < 1 && samples.size() < most);) {
        TRY(sample(microseconds));
        samples.push_back(microseconds);
        TRY(progress_report(cuda.progress, STAGE_MEASURE, std::min(end.spent(), 1.0), error));
    }
    return STATUS_OK;
}

// A copy may come round again within a graph only if the others have pushed it out of L2 by then.
int runs_in_graph(const Cuda &cuda, const TimedWork &work, double run_microseconds) {
    if (work.cold && work.copies * work.bytes < double(EVICTION_FACTOR * cuda.l2_bytes)) return work.copies;
    const int wanted = int(std::clamp(LONGEST_GRAPH_US / std::max(run_microseconds, 1.0), 1.0, double(GRAPH_RUNS)));
    return ROUND_UP(wanted, work.copies);
}

Status sample_graphs(Cuda &cuda, const TimedWork &work, std::vector<double> &samples, Error *error) {
    Events events;
    double one_run = 0;
    TRY(run_copies(work, work.copies, error)); // sizes the scratch memory, which a capture cannot
    TRY(time_once(cuda, events, one_run, error, [&] { return run_copies(work, 1, error); }));
    const int runs = runs_in_graph(cuda, work, one_run);
    Graph graph;
    TRY(graph.capture(cuda, work, runs, error));
    return collect(cuda, work, samples, error, [&](double &microseconds) {
        // Either one also keeps the device busy while the timed replay is submitted.
        TRY(work.cold ? evict_l2(cuda, error) : graph.replay(cuda, error));
        TRY(time_once(cuda, events, microseconds, error, [&] { return graph.replay(cuda, error); }));
        microseconds /= runs;
        return STATUS_OK;
    });
}

Status sample_runs(Cuda &cuda, const TimedWork &work, std::vector<double> &samples, Error *error) {
    Events events;
    TRY(run_copies(work, 1, error));
    const bool fits_l2 = work.bytes < double(cuda.l2_bytes);
    return collect(cuda, work, samples, error, [&](double &microseconds) {
        if (work.cold && fits_l2) TRY(evict_l2(cuda, error));
        return time_once(cuda, events, microseconds, error, [&] { return run_copies(work, 1, error); });
    });
}

void summarise(std::vector<double> &samples, bool mean, Timing &timing) {
    std::sort(samples.begin(), samples.end());
    const size_t count = samples.size();
    double sum = 0;
    for (const double sample : samples) sum += sample;
    timing.microseconds = mean ? sum / double(count) : samples[count / 2];
    timing.spread = (samples[count - 1 - count / 4] - samples[count / 4]) / samples[count / 2];
    timing.samples = int(count);
}

void add_to(Values &values, const char *name, double amount) {
    const double held = values_get(&values, name);
    values_set(&values, name, std::isnan(held) ? amount : held + amount);
}

} // namespace

struct Stopwatch {
    Events events;
    std::vector<const char *> stages; // NULL stands for a fused kernel
    const char *const *inner_names = nullptr;
    Buffer inner_totals;
};

Status mark_stage(Cuda &cuda, const char *name, Error *error) {
    if (!cuda.stopwatch) return STATUS_OK;
    cuda.stopwatch->stages.push_back(name);
    return cuda.stopwatch->events.record(cuda, error);
}

InnerTotals *inner_stages(Cuda &cuda, const char *const *names) {
    if (!cuda.stopwatch) return nullptr;
    cuda.stopwatch->inner_names = names;
    return reinterpret_cast<InnerTotals *>(cuda.stopwatch->inner_totals.memory);
}

static Status add_staged_run(Cuda &cuda, const TimedWork &work, int copy, Stopwatch &watch, Values &sums,
                             Error *error) {
    if (!work.sustained) TRY(work.cold ? evict_l2(cuda, error) : work.run(work.context, copy, error));
    CUDA_TRY(cudaMemsetAsync(watch.inner_totals.memory, 0, sizeof(InnerTotals), cuda.stream));
    watch.events.rewind();
    watch.stages.clear();
    TRY(watch.events.record(cuda, error));
    cuda.stopwatch = &watch;
    const Status status = work.run(work.context, copy, error);
    cuda.stopwatch = nullptr;
    TRY(status);

    InnerTotals totals;
    TRY(cuda_download(&cuda, &totals, watch.inner_totals.memory, sizeof totals, error));
    for (int stage = 0; totals.blocks > 0 && watch.inner_names[stage]; stage++)
        if (totals.nanoseconds[stage] > 0)
            add_to(sums, watch.inner_names[stage], double(totals.nanoseconds[stage]) / 1000 / double(totals.blocks));
    for (size_t i = 0; i < watch.stages.size(); i++) {
        double microseconds = 0;
        TRY(watch.events.interval(i, microseconds, error));
        if (watch.stages[i]) add_to(sums, watch.stages[i], microseconds);
    }
    return STATUS_OK;
}

// The stages add up to the time that was measured without them. What a fused kernel's clock does not see is its launch;
// events between kernels cost time of their own, which is taken back in proportion.
static Status time_stages(Cuda &cuda, const TimedWork &work, Timing &timing, Error *error) {
    Stopwatch watch;
    TRY(watch.inner_totals.reserve(sizeof(InnerTotals), error));
    const int runs = int(std::clamp(work.seconds * 1e6 / 4 / timing.microseconds, 3.0, double(GRAPH_RUNS)));
    Values &stages = timing.stages;
    for (int run = 0; run < runs; run++) TRY(add_staged_run(cuda, work, run % work.copies, watch, stages, error));
    double sum = 0;
    for (int i = 0; i < stages.count; i++) sum += stages.items[i].value /= runs;
    if (watch.inner_names && sum < timing.microseconds)
        values_set(&stages, "launch", timing.microseconds - sum);
    else
        for (int i = 0; i < stages.count; i++) stages.items[i].value *= timing.microseconds / sum;
    return STATUS_OK;
}

int cuda_cold_copies(Backend *backend, double held, double read) {
    const double wanted = std::ceil(double(EVICTION_FACTOR * cuda_of(backend).l2_bytes) / std::max(read, 1.0));
    const double room = 1 + double(cuda_free_bytes(backend)) / 2 / std::max(held, 1.0);
    return int(std::min({wanted, room, double(GRAPH_RUNS)}));
}

Status cuda_time(Backend *backend, const TimedWork *work, Timing *timing, Error *error) {
    Cuda &cuda = cuda_of(backend);
    *timing = {};
    std::vector<double> samples;
    TRY(work->sustained ? sample_runs(cuda, *work, samples, error) : sample_graphs(cuda, *work, samples, error));
    summarise(samples, work->sustained, *timing);
    return work->staged ? time_stages(cuda, *work, *timing, error) : STATUS_OK;
}

Status cuda_read_bandwidth(Backend *backend, double *bytes_per_second, Error *error) {
    struct Reading {
        Cuda &cuda;
        Buffer buffer;
    } reading = {cuda_of(backend), {}};
    TRY(reserve_filled(reading.cuda, reading.buffer, std::min(size_t(2) << 30, cuda_free_bytes(backend) / 2), error));
    TimedWork work = {};
    work.run = [](void *context, int, Error *failure) {
        Reading &own = *static_cast<Reading *>(context);
        return read_buffer(own.cuda, own.buffer, failure);
    };
    work.context = &reading;
    work.copies = 1;
    work.bytes = double(reading.buffer.size);
    work.seconds = 0.05;
    Timing timing;
    TRY(cuda_time(backend, &work, &timing, error));
    *bytes_per_second = work.bytes / timing.microseconds * 1e6;
    return STATUS_OK;
}
