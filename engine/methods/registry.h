// Every method, in the order in which they are offered.
#pragma once

#include "engine/methods/method.h"

#define EACH_METHOD(X)                                                                                                 \
    X(BINARYPC_METHOD)                                                                                                 \
    X(BINARYPC_TAIL_METHOD)                                                                                            \
    X(DENSE_METHOD)                                                                                                    \
    X(TOPK_METHOD)                                                                                                     \
    X(QUEST_METHOD)                                                                                                    \
    X(MAGICPIG_METHOD)                                                                                                 \
    X(SNAPKV_METHOD)                                                                                                   \
    X(PYRAMIDKV_METHOD)                                                                                                \
    X(COMPRESSKV_METHOD)                                                                                               \
    X(STREAMING_METHOD)                                                                                                \
    X(SPOTLIGHT_METHOD)                                                                                                \
    X(IMPORTED_METHOD)                                                                                                 \
    X(PYTHON_METHOD)                                                                                                   \
    X(DOSA_METHOD)                                                                                                     \
    X(INDEXER_METHOD)                                                                                                  \
    X(LITETOPK_METHOD)

#define DECLARE_METHOD(name) extern const Method name;
EACH_METHOD(DECLARE_METHOD)
