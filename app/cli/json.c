#include "app/cli/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/metric.h"
#include "engine/base/param.h"

json_t *json_of_text(const char *text) {
    json_t *string = json_string(text);
    char *plain = string || !text ? NULL : strdup(text);
    if (!plain) return string ? string : json_null();
    for (char *byte = plain; *byte; byte++)
        if ((unsigned char)*byte >= 0x80) *byte = '?';
    string = json_string(plain);
    free(plain);
    return string;
}

json_t *json_of_number(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *json_of_count(double number) {
    return number == floor(number) && fabs(number) < 0x1p53 ? json_integer((json_int_t)number) : json_of_number(number);
}

json_t *json_of_params(const Settings *params) {
    json_t *object = json_object();
    for (Setting each = {0}; settings_next(params, &each);) {
        double number = 0;
        const bool is_number = !strpbrk(each.value, "%KMkm") && param_number(each.value, &number);
        json_object_set_new(object, each.name, is_number ? json_of_count(number) : json_of_text(each.value));
    }
    return object;
}

static json_t *json_of_facts(const Settings *facts) {
    json_t *object = json_object();
    for (Setting each = {0}; settings_next(facts, &each);)
        json_object_set_new(object, each.name, json_of_text(each.value));
    return object;
}

static json_t *json_of_values(const Values *values) {
    json_t *object = json_object();
    for (int i = 0; i < values->count; i++) {
        const Metric *metric = metric_find(values->items[i].name);
        const bool counts = metric && (metric->unit == UNIT_COUNT || metric->unit == UNIT_BYTES);
        json_object_set_new(object, values->items[i].name,
                            (counts ? json_of_count : json_of_number)(values->items[i].value));
    }
    return object;
}

static json_t *json_of_points(const double *points, int count, json_t *(*convert)(double)) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(array, convert(points[i]));
    return array;
}

static json_t *json_of_series(const Result *result) {
    json_t *object = json_object();
    for (const Series *series = result->series; series < result->series + result->series_count; series++) {
        json_t *entry = json_pack("{s:o, s:o}", "x", json_of_points(series->x, series->count, json_of_count), "y",
                                  json_of_points(series->y, series->count, json_of_number));
        if (series->group)
            json_object_set_new(entry, "group", json_of_points(series->group, series->count, json_of_count));
        json_object_set_new(object, series->name, entry);
    }
    return object;
}

json_t *json_of_result(const Result *result, bool with_series) {
    char created[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){result->created}, &parts)) strftime(created, sizeof created, "%FT%TZ", &parts);
    json_t *timings = json_of_values(&result->timings);
    if (result->stages.count) json_object_set_new(timings, "stages_us", json_of_values(&result->stages));
    json_t *object = json_pack("{s:I, s:s}", "id", (json_int_t)result->id, "created", created);
    json_object_set_new(object, "method", json_of_text(settings_get(&result->params, "method")));
    json_object_set_new(object, "backend", json_of_text(settings_get(&result->facts, "backend")));
    json_object_set_new(object, "device", json_of_text(settings_get(&result->facts, "device")));
    json_object_set_new(object, "params", json_of_params(&result->params));
    json_object_set_new(object, "facts", json_of_facts(&result->facts));
    json_object_set_new(object, "metrics", json_of_values(&result->metrics));
    json_object_set_new(object, "timings", timings);
    if (with_series) json_object_set_new(object, "series", json_of_series(result));
    return object;
}

void json_print(json_t *value) {
    json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(value);
}
