// The keys and values around the needles. With s_i ~ i^-decay, of unit mean square:
//
//   key_j = RoPE_j(offset + s * (sqrt(topic share) * topic(j) + sqrt(1 - topic share) * noise))
//
// The first half of the channels turn with position. The rest stand still, as a real model's slow pairs nearly do.
// The topic changes every few keys. Key 0, the sink, is close to zero.
#pragma once

#include "engine/workloads/workload.h"

enum { HAYSTACK_BLOCK = 256, HAYSTACK_TOPICS = 256 };

typedef struct {
    int keys, dim;
    int turning; // channels; i pairs with i + turning / 2
    uint64_t seed;
    float offset_norm;
    float spectrum[MOST_DIM];
    float *turns;    // [HAYSTACK_BLOCK, turning]: the cosines, then the sines, of each distance within a block
    uint16_t *k, *v; // bf16 [streams, keys, dim]
} Haystack;

Status haystack_generate(Haystack *, const Settings *, const AttentionLayer *shape, const Progress *, Arena *, Error *);

// The key from which the rest of a stream's draws branch.
uint64_t haystack_stream_seed(const Haystack *haystack, int stream);

void haystack_offset(const Haystack *haystack, int stream, float *offset);

// Mixes a topic into standard normal noise, keeping its variance.
void haystack_mix_topic(const Haystack *haystack, int stream, int topic, float *noise);
void haystack_turn(const Haystack *haystack, int position, float *vector);
