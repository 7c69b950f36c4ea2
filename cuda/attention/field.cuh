// The keys in play for a selection by scores that lie in memory. A score's place stands for a key, a page of keys or a
// candidate.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

struct Field {
    KvCache cache;
    Decode decode;
    const int32_t *candidates; // [lists, pitch], or NULL
    int pitch;                 // of candidates and scores
    int first, end;            // places in a list
    int place_keys;

    // The place's first key, or -1.
    DEVICE int key_at(int list, int place) const {
        return place >= end ? -1 : candidates ? candidates[size_t(list) * pitch + place] : place * place_keys;
    }
};

// Writes the decode's selection by `scores` [lists, pitch].
Status select_field(Cuda &cuda, const Field &field, const float *scores, Error *error);
