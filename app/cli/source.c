#include "app/cli/source.h"

#include "engine/base/value_list.h"

static Status take(const Param *param, const Settings *given, Settings *own, Error *error) {
    const char *value = settings_get(given, param->name);
    char canonical[PARAM_TEXT_SIZE];
    TRY(value_parse(param, value ? value : param->initial, canonical, error));
    return settings_set(own, param->name, canonical, error);
}

Status source_open(const Arguments *arguments, const char *shared, Settings *own, Workload **workload, Error *error) {
    *own = (Settings){0};
    TRY(settings_set(own, "source", arguments->operands[0], error));
    for (const Param *param = workload_params(arguments->operands[0]); param->name; param++)
        TRY(take(param, &arguments->params, own, error));
    const ParamList all = catalog_all();
    for (Setting each = {0}; settings_next(&arguments->params, &each);)
        if (param_word_index(shared, each.name) >= 0)
            TRY(take(catalog_find(&all, each.name), &arguments->params, own, error));
    TRY(arguments_check_applied(&arguments->params, own, error));
    return workload_open(own, workload, error);
}
