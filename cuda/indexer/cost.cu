// Estimates a chunk's time from its shape, so that `auto` can choose a method without running one.
//
// Each stage's time is a rate times a plain measure of its work for one SM. The rates were fitted by least squares to
// `keysieve bench gen:indexer --timing quick` on an H100, over 16 to 4,096 queries, 4K to 1M keys, 32 and 64 heads
// and a top-k of 512 and 2,048. The estimates are good to about 5% for wgmma and 10% for the portable scorer. Fit them
// again when a kernel's speed changes.
#include "cuda/indexer/screener.cuh"

namespace {

// In microseconds.
struct Rates {
    double dense_scan, fused_scan, bound_scan, sample_scan; // for a million products of a vector and a key

    // Full scoring's selection:
    double dense_start, dense_row;
    double dense_latency, dense_stream; // for a thousand scores: of one row in each wave, and of all rows

    // Any screening:
    double start, row;
    double many_keys;       // what the launches grow by, up to 256K keys
    double winners;         // for a thousand of them
    double rescore;         // for a million products
    double rescore_latency; // for a thousand survivors that one block or warp takes in turn

    // A bound:
    double bound_start;
    double measure;                   // for a thousand keys
    double certificate, with_anchors; // for a thousand heads
};

constexpr Rates wgmma_rates() {
    Rates rates = {};
    rates.dense_scan = 25.1;
    rates.fused_scan = 24.7;
    rates.bound_scan = 24.4;
    rates.sample_scan = 30.7;
    rates.dense_start = 17.9;
    rates.dense_row = 5.8;
    rates.dense_latency = 0.154;
    rates.dense_stream = 0.167;
    rates.start = 41.3;
    rates.row = 3.15;
    rates.many_keys = 24.4;
    rates.winners = 0.92;
    rates.rescore = 44.3;
    rates.rescore_latency = 7.65;
    rates.measure = 14.6;
    rates.certificate = 120;
    rates.with_anchors = 123;
    return rates;
}

constexpr Rates portable_rates() {
    Rates rates = {};
    rates.dense_scan = 217;
    rates.fused_scan = 207;
    rates.bound_scan = 282;
    rates.sample_scan = 148;
    rates.dense_start = 12;
    rates.dense_row = 19.5;
    rates.dense_latency = 0.179;
    rates.dense_stream = 0.71;
    rates.start = 128;
    rates.row = 6.4;
    rates.winners = 13.2;
    rates.rescore = 273;
    rates.rescore_latency = 122;
    rates.bound_start = 66;
    rates.certificate = 308;
    return rates;
}

class Estimate {
    const Cuda &cuda;
    const IndexerChunk &chunk;
    const Scorer scorer = choose_scorer(cuda, chunk);
    const Rates rates = scorer.is_wgmma ? wgmma_rates() : portable_rates();
    const int heads = scorer.score_width(chunk.heads), visible = chunk.row_keys;
    const double own_rows = double(chunk.rows) / cuda.multiprocessors;

    // Millions of products on one SM. However little there is to scan, one block takes its time.
    double scanned(int keys, int width) const {
        if (!scorer.is_wgmma) return width * std::max(own_rows * keys, std::min(chunk.rows, 64) * 512.0) / 1e6;
        const int block_rows = 8 * std::min(64 / width, 6);
        const int row_blocks = CEIL_DIV(chunk.rows, block_rows), key_blocks = CEIL_DIV(keys, BLOCK_KEYS);
        const double blocks = double(row_blocks) * key_blocks;
        return std::max(blocks / cuda.multiprocessors, 1.0) * block_rows * BLOCK_KEYS * width / 1e6;
    }

    // Under wgmma four rows of 32 heads or two of 64 share their survivors. The more survive, the more they share.
    double rescoring(double survival) const {
        const double gathered = scorer.is_wgmma ? std::pow(survival, heads == 32 ? 0.75 : 0.9) : survival;
        const double in_turn = scorer.is_wgmma ? std::min(visible, 4096) : std::min(visible, 16384) * heads / 32.0;
        return rates.rescore * own_rows * visible * heads * gathered / 1e6 +
               rates.rescore_latency * in_turn * survival / 1e3;
    }

    double bounding(int width, double projected) const {
        const double certificates = std::max(own_rows, 4.0) * heads / 1e3;
        return rates.bound_start + rates.measure * chunk.keys / cuda.multiprocessors / 1e3 +
               (rates.certificate + rates.with_anchors * projected) * certificates +
               rates.bound_scan * scanned(visible, width);
    }

  public:
    Estimate(const Cuda &device, const IndexerChunk &given) : cuda(device), chunk(given) {}

    double unscreened() const {
        const double waves = std::max(own_rows / 2, 1.0);
        return rates.dense_start + rates.dense_scan * scanned(visible, heads) +
               rates.dense_row * std::max(own_rows, 1.0) +
               (rates.dense_latency * waves + rates.dense_stream * own_rows) * visible / 1e3;
    }

    double screened(const Screening &screening, ScreenForecast forecast) const {
        const int width = width_of_bound(cuda, scorer, chunk, screening);
        const double threshold = rates.start + rates.many_keys * std::min(chunk.keys / 0x1p18, 1.0) +
                                 rates.sample_scan * scanned(chunk.keys / sample_stride(chunk), heads);
        const double scan = width ? bounding(width, forecast.projected) : rates.fused_scan * scanned(visible, heads);
        const double selection = own_rows * (rates.row + rates.winners * std::min(chunk.top_k, visible) / 1e3);
        return threshold + scan + rescoring(width ? forecast.survival : passing_share(&chunk)) + selection +
               forecast.redone * unscreened();
    }
};

} // namespace

double estimate_microseconds(const Cuda &cuda, const IndexerChunk &chunk, const Screening &screening,
                             ScreenForecast forecast) {
    if (decode_fits(chunk)) return 1; // every method takes the same kernels
    const Estimate estimate(cuda, chunk);
    return screening.threshold == THRESHOLD_NONE ? estimate.unscreened() : estimate.screened(screening, forecast);
}
