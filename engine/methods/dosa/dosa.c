// DoSA speeds up an indexer's exact top-k. It computes an upper bound on each key's score from a few of the heads. If
// that bound is below a threshold that at least top-k keys reach, the key cannot be chosen, and is never scored in
// full. No setting changes the selection.
#include "engine/base/numbers.h"
#include "engine/methods/dosa/slack.h"
#include "engine/methods/dosa/threshold.h"
#include "engine/methods/dosa/tuning.h"
#include "engine/methods/registry.h"

// In the order of their enums.
#define CERTIFICATES "paper|centered"
#define ALLOWANCES "joint|triangle"
#define SUPPORTS "majority|all|none"
#define FORMS "relu|abs"

enum { CURVE_STEP = 4 };

static const Param PARAMS[] = {
    {"retained", PARAM_COUNT, STAGE_PLAN, "auto", 0, MOST_HEADS, "auto", "auto|2|6|10|12|14|16|22|26|30|32|46|64",
     "heads", "heads that the bound evaluates; auto tries each layer, and may keep all or not screen"},
    {"certificate", PARAM_CHOICE, STAGE_PLAN, "auto", .words = "auto|" CERTIFICATES,
     .help = "bound omitted positive heads by a key's norm, or by its distance from the mean"},
    {"allowance", PARAM_CHOICE, STAGE_PLAN, "joint", .words = ALLOWANCES,
     .help = "bound the omitted positive heads' residuals together, or one by one"},
    {"support", PARAM_CHOICE, STAGE_PLAN, "majority", .words = SUPPORTS,
     .help = "the omitted negative heads that join the aggregate"},
    {"form", PARAM_CHOICE, STAGE_PLAN, "auto", .words = "auto|" FORMS,
     .help = "evaluate the bound with ReLUs, or looser but cheaper with absolute values"},
    {"writeback", PARAM_CHOICE, STAGE_PLAN, "sparse", .words = "sparse|dense",
     .help = "write only the candidates, or a value for every pair as the paper's Dense does"},
    {0},
};

static Status read_settings(const IndexerJob *job, Screening *screening, Settings *choices, Error *error) {
    const Settings *settings = job->settings;
    const int heads = job->chunk.heads, retained = settings_int(settings, "retained", heads);
    TRY(plan_threshold(job, screening, choices, error));
    const bool has_no_bound = job->chunk.decode && job->backend->indexer->decodes_without_bound;
    screening->retained = has_no_bound ? heads : MIN(retained, heads);
    screening->certificate = setting_choice(settings, "certificate", CERTIFICATES, CERTIFICATE_PAPER);
    screening->allowance = setting_choice(settings, "allowance", ALLOWANCES, ALLOWANCE_JOINT);
    screening->support = setting_choice(settings, "support", SUPPORTS, SUPPORT_MAJORITY);
    screening->form = setting_choice(settings, "form", FORMS, (int)job->backend->indexer->fastest_form);
    screening->dense_writeback = settings_is(settings, "writeback", "dense");
    return STATUS_OK;
}

// Invalid settings are ignored here, because `plan` reports them.
static bool wants_tuning(const IndexerJob *job) {
    Screening given;
    return read_settings(job, &given, NULL, &(Error){0}) == STATUS_OK && tuning_could_pay(job, &given);
}

static Status tune(const IndexerJob *job, Tuning *tuning, Error *error) {
    Screening given;
    TRY(read_settings(job, &given, NULL, error));
    return tuning_try_bounds(job, &given, tuning, error);
}

static Status make_plan(const IndexerJob *job, Screening *screening, Settings *choices, Error *error) {
    Screening given;
    TRY(read_settings(job, &given, choices, error));
    *screening = tuning_choose(job, &given);
    TRY(record_choice(job, "threshold", THRESHOLD_RULES "|none", (int)screening->threshold, choices, error));
    if (choices && screening->threshold == THRESHOLD_NONE) settings_remove(choices, "chosen_capacity");
    TRY(record_choice(job, "retained", NULL, screening->retained, choices, error));
    if (screening->retained == job->chunk.heads) return STATUS_OK;
    TRY(record_choice(job, "certificate", CERTIFICATES, (int)screening->certificate, choices, error));
    return record_choice(job, "form", FORMS, (int)screening->form, choices, error);
}

static Status add_survival_curve(const IndexerJob *job, const Screening *screening, Result *result, Error *error) {
    const int step = CURVE_STEP * CEIL_DIV(job->chunk.heads, 64);
    const int first = job->chunk.heads > 2 * step ? step - AUXILIARY_ROWS : 0, stride = first > 0 ? step : 1;
    Series *series = NULL;
    TRY(result_add_series(result, "survival", CEIL_DIV(job->chunk.heads - first, stride), false, &series, error));
    Screening trial = *screening;
    if (trial.threshold == THRESHOLD_NONE) trial.threshold = THRESHOLD_SAMPLE;
    for (int i = 0; i < series->count; i++) {
        ScreenForecast forecast;
        trial.retained = first + i * stride;
        TRY(job->backend->indexer->forecast(job->backend, &job->chunk, &trial, &forecast, error));
        series->x[i] = trial.retained;
        series->y[i] = forecast.survival;
    }
    return STATUS_OK;
}

static Status diagnose(const IndexerJob *job, const Screening *screening, const float *thresholds, Result *result,
                       Error *error) {
    TRY(add_survival_curve(job, screening, result, error));
    if (screening->threshold == THRESHOLD_NONE) return STATUS_OK;
    if (screening->retained < job->chunk.heads) {
        const double seeds = values_get(&result->metrics, "seed_share");
        const double survival = values_get(&result->metrics, "survival");
        const double bound = (double)(screening->retained + AUXILIARY_ROWS) / job->chunk.heads;
        values_set(&result->metrics, "cost_model", seeds + (1 - seeds) * (bound + survival));
    }
    return measure_slack(job, screening, thresholds, result, error);
}

const Method DOSA_METHOD = {
    .name = "dosa",
    .kind = KIND_INDEXER,
    .revision = 1,
    .params = {PARAMS, THRESHOLD_PARAMS},
    .indexer = {.wants_tuning = wants_tuning, .tune = tune, .plan = make_plan, .diagnose = diagnose},
};
