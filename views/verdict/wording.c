// A verdict in sentences that need no knowledge of sparse attention.
#include <stdarg.h>
#include <string.h>

#include "engine/replay/by_layer.h"
#include "views/command_line.h"
#include "views/model/scoreboard.h"
#include "views/text.h"
#include "views/verdict/verdict.h"

enum { TOKEN_BLOCKS = 8, FEW_PROMPTS = 5, TEXT_SIZE = 1024 };

__attribute__((format(printf, 3, 4))) static void add_finding(Verdict *verdict, const char *label, const char *format,
                                                              ...) {
    char text[TEXT_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    verdict->findings[verdict->finding_count].label = label;
    verdict->findings[verdict->finding_count++].text = arena_copy_text(&verdict->arena, text);
}

static void add_unmeasured(Verdict *verdict, const char *text) {
    text_list_add(&verdict->unmeasured, text, &verdict->arena, &(Error){0}); // A lack of memory shows in the arena.
}

// As in "binarypc with 64 bits and a budget of 2%".
static Label name_setting(const Result *run) {
    const char *bits = settings_get(&run->params, "bits");
    const char *budget = settings_get(&run->params, "budget");
    Label label = run_label(run, &(Names){1, {"method"}});
    if (bits) text_append(label.text, sizeof label.text, " with %s bits", bits);
    if (budget)
        text_append(label.text, sizeof label.text, " %s a budget of %s%s", bits ? "and" : "with", budget,
                    strchr(budget, '%') ? "" : " keys");
    if (run_text(run, "by-layer")) text_append(label.text, sizeof label.text, " (varied by layer)");
    return label;
}

static Label name_length(double keys) {
    const Label plain = format_setting(label_of("%.0f", keys).text);
    return strpbrk(plain.text, "KM") ? plain : format_value(UNIT_COUNT, round(keys));
}

static const char *device_of(const Result *run) {
    const char *device = settings_get(&run->facts, "device");
    return !device ? "an unknown device" : strcmp(device, "cpu") == 0 ? "the CPU" : device;
}

static void describe_setting(Verdict *verdict) {
    const Result *run = verdict->chosen.items[0];
    int exceptions = 0;
    for (int layer = -1; (layer = by_layer_next(&run->params, layer)) >= 0;) exceptions++;
    Settings shown = run->params;
    if (exceptions > 4) settings_remove(&shown, "by-layer");
    const char *flags = method_flags(&shown, &verdict->arena);
    add_finding(verdict, verdict->meets ? "Setting" : "Closest setting", "%s%s", flags ? flags : "",
                exceptions > 4 ? label_of(", with %d layers set apart by the plan", exceptions).text : "");
}

// One prompt has no interval over prompts. Stretches of its tokens are nearly independent, and give one within it.
static Interval interval_within(const Series *by_token) {
    double means[TOKEN_BLOCKS] = {0};
    if (!by_token || by_token->count < 2 * TOKEN_BLOCKS) return interval_of_mean(NULL, 0);
    for (int block = 0; block < TOKEN_BLOCKS; block++) {
        const int first = block * by_token->count / TOKEN_BLOCKS;
        const int end = (block + 1) * by_token->count / TOKEN_BLOCKS;
        for (int i = first; i < end; i++) means[block] += by_token->y[i] / (end - first);
    }
    return interval_of_mean(means, TOKEN_BLOCKS);
}

static Label describe_interval(Runs runs, const char *metric, const char *noun) {
    const Interval interval = runs.count > 1
                                  ? runs_mean(runs, metric)
                                  : interval_within(result_series(runs.items[0], label_of("%s_by_token", metric).text));
    if (isnan(interval.low)) return label_of("one %s, so there is no interval", noun);
    const double high = metric_or_plain(metric).unit == UNIT_FRACTION ? fmin(interval.high, 1) : interval.high;
    const Label over = runs.count > 1 ? label_of("over %d %ss", runs.count, noun) : label_of("within one %s", noun);
    return label_of("95%% interval %.2g to %.2g, %.60s", fmax(interval.low, 0), high, over.text);
}

static void describe_accuracy(Verdict *verdict) {
    const Runs runs = verdict->chosen;
    double *scores = ARENA_NEW(&verdict->arena, double, 2 * (size_t)runs.count);
    if (!scores) return;
    bool are_graded = false;
    for (int i = 0; i < runs.count; i++) {
        are_graded |= run_is_graded(runs.items[i]);
        scores[i] = result_number(runs.items[i], "accuracy");
        scores[runs.count + i] = result_number(runs.items[i], "accuracy_dense");
    }
    const Interval change = interval_of_difference(scores, scores + runs.count, runs.count, are_graded);
    if (!change.count) {
        add_unmeasured(verdict, "Whether answers stay right: none of the prompts has an answer to check.");
        return;
    }
    const Label interval = isnan(change.low) ? (Label){0}
                                             : label_of(" The 95%% interval of the change is %+.0f to %+.0f points.",
                                                        100 * fmax(change.low, -1), 100 * fmin(change.high, 1));
    add_finding(verdict, "Answers", "It scores %.1f%% where dense attention scores %.1f%%, on %d prompt%s.%s",
                100 * runs_mean(runs, "accuracy").mean, 100 * runs_mean(runs, "accuracy_dense").mean, change.count,
                plural(change.count), interval.text);
}

static void describe_model_quality(Verdict *verdict) {
    const Runs runs = verdict->chosen;
    double log_ratio = 0;
    for (int i = 0; i < runs.count; i++)
        log_ratio +=
            log(result_number(runs.items[i], "perplexity") / result_number(runs.items[i], "perplexity_dense")) /
            runs.count;
    add_finding(verdict, "Cost in quality",
                "Its predictions diverge from dense attention's by a KL of %.2g (%s). The likeliest next token is the "
                "same %.1f%% of the time, and perplexity changes by %+.1f%%.",
                runs_mean(runs, "kl").mean, describe_interval(runs, "kl", "prompt").text,
                100 * runs_mean(runs, "top1").mean, 100 * expm1(log_ratio));
    describe_accuracy(verdict);
    Extent keys = EXTENT_EMPTY;
    Extent tokens = EXTENT_EMPTY;
    for (int i = 0; i < runs.count; i++) {
        extent_add(&keys, settings_number(&runs.items[i]->facts, "keys", NAN));
        extent_add(&tokens, run_number(runs.items[i], "scored_tokens"));
    }
    add_unmeasured(verdict, arena_print(&verdict->arena, "Prompts of over %s tokens, and replies of over %s.",
                                        name_length(keys.high).text, name_length(tokens.high).text));
    if (runs.count < FEW_PROMPTS)
        add_unmeasured(verdict, arena_print(&verdict->arena, "Other kinds of text: this rests on only %d prompt%s.",
                                            runs.count, plural(runs.count)));
}

static void describe_replay_quality(Verdict *verdict) {
    const Runs runs = verdict->chosen;
    const double error = runs_mean(runs, "output_error").mean;
    add_finding(verdict, "Cost in quality", "The keys that it reads hold %.2f of the attention (%s).%s",
                runs_mean(runs, "mass").mean, describe_interval(runs, "mass", "workload").text,
                isnan(error) ? "" : label_of(" A layer's output is off by %.0f%%.", 100 * error).text);
}

static void describe_reads(Verdict *verdict) {
    const double keys = runs_mean(verdict->chosen, "keys_read").mean;
    const double all =
        verdict->dense.count ? runs_mean(verdict->dense, "keys_read").mean : runs_mean(verdict->chosen, "keys").mean;
    const Label dense_bytes = format_value(UNIT_BYTES, runs_mean(verdict->dense, "bytes_read").mean);
    if (isnan(keys / all)) return;
    add_finding(verdict, "Memory read", "A step reads %.1f%% of the keys. With its index that is %s a layer%s%s.",
                100 * keys / all, format_value(UNIT_BYTES, runs_mean(verdict->chosen, "bytes_read").mean).text,
                *dense_bytes.text ? ", where dense attention reads " : "", dense_bytes.text);
    if (run_text(verdict->chosen.items[0], "omits")) add_unmeasured(verdict, "What it costs to choose the keys.");
}

static void describe_model_speed(Verdict *verdict) {
    const Result *run = verdict->speed;
    if (!run) {
        add_unmeasured(verdict, run_text(verdict->chosen.items[0], "script")
                                    ? "Speed: the method is a script, and has no kernel to time."
                                    : "The whole model's speed under this setting; 'keysieve throughput' times it.");
        return;
    }
    const double rate = result_number(run, "tokens_per_second");
    const double speedup = result_number(run, "speedup");
    const double break_even = result_number(run, "break_even");
    const int batch = settings_int(&run->params, "batch", 1);
    add_finding(verdict, "Gain in speed",
                "%.1f tokens a second against dense attention's %.1f, or %.2f times, for %d request%s of %s tokens on "
                "%s%s. Indexing the prompt takes %s%s.",
                rate, rate / speedup, speedup, batch, plural(batch), name_length(run_number(run, "keys")).text,
                device_of(run), settings_is(&run->params, "weights", "random") ? ", with random weights" : "",
                format_value(UNIT_MICROSECONDS, result_number(run, "index_us")).text,
                isnan(break_even)
                    ? ""
                    : label_of(", which %s tokens repay", format_value(UNIT_COUNT, ceil(break_even)).text).text);
    add_unmeasured(verdict, strcmp(device_of(run), "the CPU") == 0 ? "Speed on a GPU, or inside a serving engine."
                                                                   : "Speed inside a serving engine.");
    if (run_is_noisy(run)) add_unmeasured(verdict, "Speed on a quiet machine: this timing was noisy.");
}

static void describe_layer_speed(Verdict *verdict) {
    const double speedup = runs_mean(verdict->chosen, "speedup").mean,
                 refit = runs_mean(verdict->chosen, "refit_us").mean;
    const double step = runs_mean(verdict->chosen, "step_us").mean + (isnan(refit) ? 0 : refit);
    if (isnan(speedup))
        add_unmeasured(verdict, "Speed: these runs were not timed.");
    else
        add_finding(verdict, "Gain in speed", "One layer's step takes %s on %s, which is %.2f times as fast as %s.",
                    format_value(UNIT_MICROSECONDS, step).text, device_of(verdict->chosen.items[0]), speedup,
                    verdict->subject == SUBJECT_INDEXER ? "full scoring" : "dense attention");
    add_unmeasured(verdict, "A whole model's answers and speed: these runs replay single layers.");
    if (settings_is(&verdict->chosen.items[0]->facts, "data", "generated"))
        add_unmeasured(verdict, "Any real model: the data is generated.");
}

static const char *write_headline(Verdict *verdict) {
    Arena *arena = &verdict->arena;
    const Result *run = verdict->chosen.items[0];
    const Label setting = name_setting(run);
    const char *required = verdict->requirement.text;
    const char *baseline = verdict->subject == SUBJECT_INDEXER ? "full scoring" : "dense attention";
    const double speedup =
        verdict->speed ? result_number(verdict->speed, "speedup") : runs_mean(verdict->chosen, "speedup").mean;
    const char *timed = verdict->speed ? "the model decodes" : "a layer is";
    if (verdict->subject == SUBJECT_SPEED)
        return arena_print(arena, "Under %s, %s %.2f times as fast as with %s. Its quality was not measured.",
                           setting.text, timed, speedup, baseline);
    if (!verdict->meets) return arena_print(arena, "Keep %s: no setting that was tried meets %s.", baseline, required);
    if (isnan(speedup))
        return arena_print(arena, "%s is the cheapest setting tried that meets %s%s", setting.text, required,
                           verdict->prefers_dense ? ", but dense attention reads no more, and is the better choice."
                                                  : ". It was not timed.");
    if (verdict->prefers_dense)
        return arena_print(
            arena, "At this length on %s, %s is the better choice: %s meets %s, but %s only %.2f times as fast.",
            device_of(verdict->speed ? verdict->speed : run), baseline, setting.text, required, timed, speedup);
    return arena_print(arena, "Use %s: it meets %s, and %s %.2f times as fast as with %s.", setting.text, required,
                       timed, speedup, baseline);
}

Status verdict_put_in_words(Verdict *verdict, Error *error) {
    if (!verdict->chosen.count) {
        const bool was_sought = verdict->dense.count && run_text(verdict->dense.items[0], "require");
        verdict->headline =
            !was_sought ? "There is no verdict: none of these runs measured a sparse method."
                        : arena_print(&verdict->arena, "Keep dense attention: no setting that was tried meets %s.",
                                      verdict->requirement.text);
        return arena_check(&verdict->arena, error);
    }
    const Result *run = verdict->chosen.items[0];
    const char *source = run_text(run, "model") ? run_text(run, "model") : run_text(run, "source");
    verdict->headline = write_headline(verdict);
    add_finding(verdict, run_text(run, "model") ? "Model" : "Workload", "%s", source ? source : "unknown");
    describe_setting(verdict);
    if (verdict->subject == SUBJECT_MODEL) describe_model_quality(verdict);
    if (verdict->subject == SUBJECT_REPLAY) describe_replay_quality(verdict);
    if (verdict->subject == SUBJECT_INDEXER)
        add_finding(verdict, "Cost in quality", "%.0f of the chosen keys differ from full scoring's.",
                    runs_mean(verdict->chosen, "mismatches").mean * verdict->chosen.count);
    if (verdict->subject == SUBJECT_SPEED) add_unmeasured(verdict, "Quality; 'keysieve evaluate' judges it.");
    (verdict->subject == SUBJECT_MODEL || verdict->subject == SUBJECT_SPEED ? describe_model_speed
                                                                            : describe_layer_speed)(verdict);
    if (verdict->subject != SUBJECT_SPEED) describe_reads(verdict);
    return arena_check(&verdict->arena, error);
}
