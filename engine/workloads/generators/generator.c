#include "engine/workloads/generators/generator.h"

#include <omp.h>

#include "engine/base/numbers.h"

enum { VALUES_PER_ROUND = 4 << 20 }; // for each thread: about 20 ms

Status generator_spread(int64_t count, int64_t values, void (*make)(const void *recipe, int64_t item),
                        const void *recipe, const Progress *progress, Error *error) {
    const int64_t round = CEIL_DIV(VALUES_PER_ROUND, values) * omp_get_max_threads();
    for (int64_t first = 0; first < count; first += round) {
        TRY(progress_report(progress, STAGE_WORKLOAD, (double)first / (double)count, error));
        const int64_t end = MIN(count, first + round);
#pragma omp parallel for schedule(static)
        for (int64_t item = first; item < end; item++) make(recipe, item);
    }
    return STATUS_OK;
}
