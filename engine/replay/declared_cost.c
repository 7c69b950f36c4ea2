#include "engine/replay/declared_cost.h"

#include <math.h>

void declared_cost_add_time(const Settings *params, Result *layer) {
    const double declared = settings_number(params, "selection-us", NAN), step = values_get(&layer->timings, "step_us");
    if (isnan(declared) || isnan(step)) return;
    const Values measured = layer->stages;
    layer->stages = (Values){0};
    values_set(&layer->stages, "declared", declared);
    for (int i = 0; i < measured.count; i++)
        values_set(&layer->stages, measured.items[i].name, measured.items[i].value);
    if (!measured.count) values_set(&layer->stages, "attend", step);
    values_set(&layer->timings, "step_us", step + declared);
}

Status declared_cost_mark(Result *run, Error *error) {
    if (!settings_is(&run->params, "method", "imported") || !run->metrics.count) return STATUS_OK;
    const bool omits_bytes = !settings_get(&run->params, "selection-bytes");
    const bool omits_time = !settings_get(&run->params, "selection-us") && !isnan(values_get(&run->timings, "step_us"));
    if (!omits_bytes && !omits_time) return STATUS_OK;
    return settings_set(&run->facts, "omits",
                        !omits_time    ? "selection bytes"
                        : !omits_bytes ? "selection time"
                                       : "selection bytes and time",
                        error);
}
