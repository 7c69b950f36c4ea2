#include "engine/methods/dosa/tuning.h"

#include <math.h>

#include "engine/base/numbers.h"

// Together with a bound's two auxiliary rows, these numbers of heads fill tiles of eight rows, or the widths in between
// that only Hopper's wgmma instruction has.
static const int RETAINED_CANDIDATES[] = {46, 30, 26, 22, 14, 12, 6};

// Trials rest on a sample and may go stale. So a later bound, which has fewer heads or needs a centre, must promise a
// clear gain over an earlier one.
static const double CLEAR_GAIN = 0.985;

// Once a bound lets this share through, a smaller one is hopeless. Its trial would be the slowest of all, too.
static const double HOPELESS_SURVIVAL = 0.75;

// A trial selects at most one key in so many. With more, nearly all keys would survive under any bound. Seeds
// are counted for the real top-k, so they are tried with that.
enum { KEYS_OF_WINNER = 64 };

static bool is_auto(const IndexerJob *job, const char *name) {
    return settings_is(job->settings, name, "auto");
}

// The bounds that the settings leave open, each at its best.
static Tuning list_bounds(const IndexerJob *job, const Screening *given) {
    const bool any_count = is_auto(job, "retained"), any_certificate = is_auto(job, "certificate");
    Tuning open = {0};
    if (any_count ? job->chunk.decode : !any_certificate || given->retained == job->chunk.heads) return open;
    for (int i = 0; i < (any_count ? COUNT_OF(RETAINED_CANDIDATES) : 1); i++) {
        struct Trial trial = {
            .retained = any_count ? RETAINED_CANDIDATES[i] : given->retained,
            .certificate = given->certificate,
            .exponent = 1,
        };
        if (any_count && trial.retained + AUXILIARY_ROWS >= job->chunk.heads) continue;
        open.trials[open.count++] = trial;
        trial.certificate = CERTIFICATE_CENTERED;
        if (any_certificate) open.trials[open.count++] = trial;
    }
    return open;
}

static Screening with_bound(const Screening *given, const struct Trial *trial) {
    Screening screening = *given;
    screening.retained = trial->retained;
    screening.certificate = trial->certificate;
    return screening;
}

static double cost_of(const IndexerJob *job, const Screening *screening, const struct Trial *trial) {
    ScreenForecast forecast = trial->seen;
    forecast.survival = pow(passing_share(&job->chunk), trial->exponent);
    return job->backend->indexer->cost(job->backend, &job->chunk, screening, forecast);
}

// A user who sets a parameter that only screening has is asking for screening.
static bool may_skip_screening(const IndexerJob *job, const Screening *given) {
    return is_auto(job, "retained") && is_auto(job, "threshold") && is_auto(job, "capacity") && !given->dense_writeback;
}

static Screening cheapest(const IndexerJob *job, const Screening *given, const Tuning *tuning) {
    // A row is redone because its threshold was wrong, so as many are redone without a bound as with one.
    const struct Trial unbounded = {.exponent = 1, .seen.redone = tuning->trials[0].seen.redone};
    Screening best = *given;
    double cost_to_beat = is_auto(job, "retained") ? cost_of(job, given, &unbounded) : INFINITY;
    if (may_skip_screening(job, given)) {
        Screening plain = *given;
        plain.threshold = THRESHOLD_NONE;
        const double cost = cost_of(job, &plain, &unbounded);
        if (cost < cost_to_beat) best = plain;
        cost_to_beat = fmin(cost, cost_to_beat);
    }
    for (int i = 0; i < tuning->count; i++) {
        const Screening bounded = with_bound(given, &tuning->trials[i]);
        const double cost = cost_of(job, &bounded, &tuning->trials[i]);
        if (cost >= cost_to_beat) continue;
        best = bounded;
        cost_to_beat = cost * CLEAR_GAIN;
    }
    return best;
}

bool tuning_could_pay(const IndexerJob *job, const Screening *given) {
    const Tuning ideal = list_bounds(job, given);
    return ideal.count > 0 && cheapest(job, given, &ideal).retained < job->chunk.heads;
}

// If the back end pads a bound to the size of the next larger one, the smaller bound saves nothing.
static bool is_padded(const IndexerJob *job, const Screening *given, const Tuning *open, int place) {
    const struct Trial *trial = &open->trials[place];
    while (place >= 0 && open->trials[place].retained == trial->retained) place--;
    if (place < 0) return false;
    const Screening own = with_bound(given, trial), larger = with_bound(given, &open->trials[place]);
    return cost_of(job, &own, trial) == cost_of(job, &larger, trial);
}

// `tried` holds the larger bounds.
static bool is_hopeless(const Tuning *tried, const struct Trial *trial) {
    for (const struct Trial *larger = tried->trials; larger < tried->trials + tried->count; larger++)
        if (larger->certificate == trial->certificate && larger->seen.survival >= HOPELESS_SURVIVAL) return true;
    return false;
}

Status tuning_try_bounds(const IndexerJob *job, const Screening *given, Tuning *tuning, Error *error) {
    IndexerChunk chunk = job->chunk;
    if (given->threshold == THRESHOLD_SAMPLE)
        chunk.top_k = MIN(chunk.top_k, CEIL_DIV(MAX(chunk.row_keys, 1), KEYS_OF_WINNER));
    const double passing = fmin(passing_share(&chunk), 0.5);
    const Tuning open = list_bounds(job, given);
    *tuning = (Tuning){0};
    for (int i = 0; i < open.count; i++) {
        if (is_padded(job, given, &open, i) || is_hopeless(tuning, &open.trials[i])) continue;
        struct Trial *trial = &tuning->trials[tuning->count++];
        *trial = open.trials[i];
        const Screening screening = with_bound(given, trial);
        TRY(job->backend->indexer->forecast(job->backend, &chunk, &screening, &trial->seen, error));
        trial->exponent = log(fmax(trial->seen.survival, passing / 2)) / log(passing);
    }
    return STATUS_OK;
}

Screening tuning_choose(const IndexerJob *job, const Screening *given) {
    const Tuning untried = {0};
    return cheapest(job, given, list_bounds(job, given).count > 0 ? &job->tuning : &untried);
}
