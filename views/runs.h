// What several runs share and where they differ, which is how charts and tables name them.
#pragma once

#include "engine/base/result.h"
#include "views/format.h"
#include "views/names.h"

// Borrowed results.
typedef struct {
    int count;
    const Result *const *items;
} Runs;

// Of anything that holds `count` results in `items`.
#define RUNS_OF(list) ((Runs){(list).count, (const Result *const *)(list).items})

// A parameter, or else a fact. NULL if the run has neither.
const char *run_text(const Result *run, const char *name);

// What people know its method by, once format_setting has shortened it: a script goes by its file.
const char *run_method(const Result *run);

// As result_number, and failing that a numeric fact.
double run_number(const Result *run, const char *name);

// Whether its step's samples lie too far apart to trust their median, as on a busy machine.
bool run_is_noisy(const Result *run);

// All that sets some of the runs apart, as run_summary_varying has it.
Names runs_varying(Runs runs);

// Writes `versions` [runs.count], which are equal for runs made from the same state of their inputs and method. Such a
// fact as "input_hash" cannot be compared directly, since it also differs from seed to seed. So each run counts how
// many newer states there are among the runs that should agree with it, and 0 is the newest of everything.
Status runs_find_versions(Runs runs, uint64_t *versions, Error *error);

// Whether this name is of such a fact.
bool name_is_version(const char *name);

// Of those, the one with the most values, seeds apart: the natural x of a curve. NULL if there is none.
const char *runs_most_varied(Runs runs);

// The metrics and timings that any of the runs has, in reading order.
Names runs_reported(Runs runs);

// Runs that differ only in seeds are repeats of one measurement.
bool name_is_seed(const char *name);

bool runs_agree(const Result *a, const Result *b, const Names *names);

// Equal for runs that agree on the names.
uint64_t run_hash(const Result *run, const Names *names);

// "bits 64", or for a method or a source its name alone.
Label setting_label(const char *name, const char *value);

// The run's values of `names`, as in "binarypc, bits 64". Without any, its method.
Label run_label(const Result *run, const Names *names);

// run_label for a legend. It leaves out a name that the others make needless among these runs, unless the run has it
// off its default.
Label run_label_telling(Runs runs, const Result *run, const Names *names);

// run_label_telling by what varies, with the run's number in front where that does not tell it from the others.
Label run_label_among(Runs runs, int index);

// What the runs share: their source, whether it is generated, the main settings, those of the method that are not at
// their defaults and, if `timed`, the device.
void runs_describe(Runs runs, bool timed, char *text, size_t size);

// Which of the reported values judges attention: "mass", or "output_error" beside a tail, which mass cannot see.
const char *reported_quality(const Names *reported);

// Whether a value is one of the few that a compact table shows.
bool reported_is_headline(const Names *reported, const char *name);

const char *runs_quality(Runs runs);
