// Tells from their names which tensors are the queries, keys and so on, and of which layer.
#pragma once

#include "engine/base/limits.h"
#include "engine/base/tensor_set.h"

typedef enum {
    ROLE_Q,
    ROLE_K,
    ROLE_V,
    ROLE_POSITIONS,
    ROLE_NEEDLES,
    ROLE_OUTPUT,
    ROLE_SINK_LOGITS,
    ROLE_FIRST_KEYS,
    ROLE_MASK,
    ROLE_V_SCALE,
    ROLE_WEIGHTS,
    ROLE_K_SCALE,
    ROLE_Q_SCALE,
    ROLE_KS,
    ROLE_KE,
    ROLE_COUNT,
} Role;

typedef struct {
    int number;
    const Tensor *tensors[ROLE_COUNT]; // q and k are never NULL
    bool sees_all;                     // under LiteTopK's names, every row sees every key
} LayerTensors;

const char *role_name(Role role);

// Whether the name is that of a scale of q, k or v.
bool role_is_named_scale(const char *name);

// Sorts the set's tensors into layers of ascending number, in the set's arena. A tensor without a layer number serves
// every layer. `by_hand` is the value of --tensors, such as "q=xq,k=xk,v=none"; may be NULL. If no
// tensor has a number, the one layer gets `default_number`.
Status roles_assign(TensorSet *set, const char *by_hand, int default_number, LayerTensors **layers, int *count,
                    Error *error);
