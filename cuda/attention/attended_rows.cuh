// Which keys an attention kernel attends to, where it does not choose them itself.
#pragma once

#include "cuda/attention/request.cuh"

enum RowSource {
    ALL_VISIBLE,
    LISTED, // in the decode's indices
    FORCED, // the first and the last keys, which fill the budget; the kernel lists them as it goes
};

struct AttendJob {
    KvCache cache;
    Decode decode;
    RowSource source;
    const float *bias; // [lists, budget]; may be NULL

    int most_rows() const {
        return source == ALL_VISIBLE ? most_visible(cache, decode) : decode.budget;
    }
};

class AttendedRows {
    const AttendJob &job;
    const Request &request;
    size_t list_start;
    Budget budget = {};

  public:
    int count;

    DEVICE AttendedRows(const AttendJob &given, const Request &own, int slot, int list)
        : job(given), request(own), list_start(size_t(list) * job.decode.budget),
          count(job.source == ALL_VISIBLE || own.end == 0 ? own.visible() : job.decode.budget) {
        if (job.source == FORCED) budget = clamp_budget(job.decode, stored_budget(job.decode, slot));
    }

    // -1 for a row to leave out.
    DEVICE int key_at(int row) const {
        if (row >= count) return -1;
        if (job.source == ALL_VISIBLE) return request.first + row;
        int32_t &listed = job.decode.indices[list_start + row];
        if (job.source == LISTED) return listed;
        const int taken = min(budget.keys, request.visible());
        return listed = row >= taken ? -1 : row < budget.sink ? request.first + row : request.end - (taken - row);
    }

    DEVICE float bias_at(int row, int key) const {
        return key < 0 ? -INFINITY : job.bias ? job.bias[list_start + row] : 0;
    }
};

// On tensor cores where the shape allows it, and otherwise in attend_plain.cu.
Status attend_rows(Cuda &cuda, const AttendJob &job, Error *error);
