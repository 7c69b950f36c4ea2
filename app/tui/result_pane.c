// The latest run's numbers, beside their change from the baseline.
#include <inttypes.h>
#include <string.h>

#include "app/tui/explore.h"
#include "engine/base/numbers.h"
#include "views/runs.h"

// Drops the last of the lesser values until the rest fit.
static Names values_for(const Explore *explore, int lines) {
    const Result *shown = &explore->shown;
    const Names reported = runs_reported((Runs){1, &shown});
    Names names = reported;
    if (!explore->timed) {
        names_add(&names, explore_has_model(explore) ? "tokens_per_second" : "step_us");
        names_add(&names, "speedup");
    }
    for (int i = names.count - 1; i >= 0 && names.count > lines; i--)
        if (!reported_is_headline(&reported, names.items[i])) names_remove(&names, names.items[i]);
    return names;
}

static bool has_verdict(const Explore *explore) {
    return !isnan(values_get(&explore->shown.metrics, "mismatches"));
}

static void draw_value(const Explore *explore, const char *name, Area line) {
    const Metric metric = metric_or_plain(name);
    const double value = result_number(&explore->shown, name);
    const double change = value - result_number(&explore->baseline, name);
    const int end = line.width - (explore->baseline.id ? 10 : 0);
    const Label text = isnan(value) ? label_of("…") : format_value(metric.unit, value);
    area_text(area_part(line, (Rect){0, 0, end - (int)strlen(text.text) - 1, 1}), 0, 0, PLAIN, metric.label);
    const Names reported = runs_reported((Runs){1, &(const Result *){&explore->shown}});
    area_text_right(line, end, 0, reported_is_headline(&reported, name) ? STRONG : PLAIN, text.text);
    const double gain = change * metric.better;
    area_text_right(line, line.width, 0,
                    gain > 0   ? GOOD
                    : gain < 0 ? BAD
                               : MUTED,
                    format_change(metric.unit, change).text);
}

void result_pane_draw(const Explore *explore, Area area) {
    const Result *shown = &explore->shown;
    Label title = shown->id && !explore->stale ? label_of("Result #%" PRId64, shown->id) : label_of("Result");
    if (explore->baseline.id) {
        const Names varying = runs_varying((Runs){2, (const Result *[]){shown, &explore->baseline}});
        const bool is_outdated = names_have(&varying, "input_hash") || names_have(&varying, "files_hash");
        title = label_of("%s vs #%" PRId64 "%s", title.text, explore->baseline.id, is_outdated ? ", other data" : "");
    }
    const Area inside = area_frame(area, title.text, false);
    if (*explore->failure.message) {
        area_text(inside, 0, area_paragraph(inside, 0, BAD, explore->failure.message), MUTED, "u undoes the change");
        return;
    }
    if (!shown->params.used) {
        area_text(inside, 0, 0, MUTED, "Working…");
        return;
    }
    int y = 0;
    if (has_verdict(explore)) {
        const bool exact = values_get(&shown->metrics, "mismatches") == 0;
        area_text(inside, 0, y++, exact ? GOOD : BAD,
                  exact ? "✓ same IDs as full scoring" : "! IDs differ from full scoring");
    }
    const Names names = values_for(explore, inside.height - y);
    for (int i = 0; i < names.count; i++)
        draw_value(explore, names.items[i], area_part(inside, (Rect){0, y++, inside.width, 1}));
    if (explore->stale) area_dim(inside);
    if (run_text(shown, "omits"))
        area_text(area, 1, area.height - 1, CAUTION, " no selection cost ");
    else if (run_text(shown, "unused") || run_text(shown, "reading"))
        area_text(area, 1, area.height - 1, CAUTION, " see inspect ");
    if (run_is_noisy(shown)) area_text(area, 1, area.height - 1, CAUTION, " noisy timing ");
    if (settings_is(&shown->facts, "kernel", "untuned"))
        area_text_right(area, area.width - 2, area.height - 1, CAUTION, " untuned kernel ");
    else if (settings_is(&shown->facts, "data", "generated"))
        area_text_right(area, area.width - 2, area.height - 1, MUTED, " generated ");
}
