// Selection by float scores that lie in memory. A score's place stands for a key, a page of keys or a candidate.
#pragma once

#include "cuda/attention/request.cuh"

struct ScoredJob {
    KvCache cache;
    Decode decode;
    const int32_t *candidates; // [lists, pitch], or NULL
    int pitch;                 // of candidates and scores
    int place_keys;            // keys that share a score: 1, or a page's
    bool has_open_page;        // the last place has no score to speak of, so its keys count as recent

    int most_places() const {
        return candidates ? pitch : std::min(pitch, CEIL_DIV(most_visible(cache, decode), place_keys) + 1);
    }

    // Blocks for each of a scoring kernel's `columns`, if a block takes `block_places` at a time and an SM holds
    // `resident` blocks. Fewer blocks run faster, but in a ragged batch one request's must be able to fill the card.
    int scoring_blocks(const Cuda &cuda, int columns, int block_places, int resident) const {
        constexpr int MOST_WAVES = 16;
        const int waves = std::min(cache_requests(&cache), MOST_WAVES);
        return std::clamp(waves * resident * cuda.multiprocessors / columns, 1,
                          CEIL_DIV(std::max(most_places(), 1), block_places));
    }
};

// The places of one request that hold its scores.
struct Places {
    const ScoredJob &job;
    int first, end;

    DEVICE Places(const ScoredJob &given, const Request &request) : job(given), first(request.first), end(request.end) {
        if (job.candidates) {
            first = 0;
            end = request.end > 0 ? job.pitch : 0;
        } else if (job.place_keys > 1) {
            first /= job.place_keys;
            end = CEIL_DIV(end, job.place_keys);
        }
    }

    // The place's first key, or -1.
    DEVICE int key_at(int list, int place) const {
        return place >= end     ? -1
               : job.candidates ? job.candidates[size_t(list) * job.pitch + place]
                                : place * job.place_keys;
    }
};

// Writes the decode's selection by `scores` [lists, pitch] and, unless its output is NULL, attends to it.
Status select_scored(Cuda &cuda, const ScoredJob &given, const float *scores, Error *error);
