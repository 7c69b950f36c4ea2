// The two problems that keysieve solves, and the largest shapes that it takes.
#pragma once

typedef enum { KIND_ATTENTION, KIND_INDEXER } Kind;

enum { MOST_KEYS = 1 << 26, MOST_HEADS = 256, MOST_DIM = 1024, MOST_BATCH = 4096, MOST_LAYERS = 4096 };
