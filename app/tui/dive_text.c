// A dive's finding, put into words from the numbers of engine/replay/explain.h or of a screening.
#include <string.h>

#include "app/tui/dive.h"
#include "views/runs.h"
#include "views/text.h"

typedef struct {
    Area area;
    int y;
    const Values *values;
    int token;
} Page;

static double value(const Page *page, const char *name) {
    return values_get(page->values, name);
}

static Label count(const Page *page, const char *name) {
    return format_value(UNIT_COUNT, value(page, name));
}

static void put_row(Page *page, const char *label, const char *text) {
    if (!*text) return;
    area_text(page->area, 0, page->y, PLAIN, label);
    area_text_right(page->area, page->area.width, page->y++, STRONG, text);
}

static void give_reason(const Page *page, char *text, size_t size) {
    const double budget = value(page, "budget"), rank = value(page, "method_rank");
    const bool coded = !isnan(value(page, "error_ratio"));
    if (value(page, "chosen") == 1) {
        if (rank > budget && value(page, "protected") == 1)
            text_append(text, size, "Its code ranks it outside the budget, but the safeguard holds it.");
        else if (rank <= budget)
            text_append(text, size, "The method ranks it within the budget.");
        return;
    }
    if (value(page, "true_rank") > budget)
        text_append(text, size, "The budget is too small: exact top-k would miss it too.");
    else if (rank <= budget)
        text_append(text, size, "It ranks within the budget, but forced keys or reranking took its place.");
    else if (coded)
        text_append(text, size, "Exact top-k would take it, but its code ranks it too low%s.",
                    value(page, "protected_keys") > 0 ? " and the safeguard passes it over" : "");
    else
        text_append(text, size, "The method did not choose it%s.", isnan(budget) ? "" : ", though exact top-k would");
    if (!isnan(value(page, "least_budget")))
        text_append(text, size, " A budget of %s keys would keep it%s.", count(page, "least_budget").text,
                    value(page, "least_budget") < rank && value(page, "error_rank") <= value(page, "least_budget")
                        ? ", through a wider safeguard"
                        : "");
}

static void describe_key(Page *page) {
    const bool chosen = value(page, "chosen") == 1, needle = value(page, "needle") == 1;
    char reason[512] = "";
    give_reason(page, reason, sizeof reason);
    if (page->token)
        page->y = area_paragraph(
            page->area, 0, STRONG,
            label_of("Token %d, layer %.0f, head %.0f", page->token, value(page, "layer"), value(page, "head")).text);
    page->y = area_paragraph(page->area, page->y, (Style){(chosen ? GOOD : BAD).ink, 0, STYLE_BOLD},
                             needle ? (chosen ? "The needle was kept." : "A needle token was lost.")
                                    : (chosen ? "No key was lost." : "The heaviest lost key:"));
    page->y = area_paragraph(page->area, page->y, PLAIN, reason) + 1;
    put_row(page, "budget", count(page, "budget").text);
    put_row(page, "true rank", label_of("%s of %s", count(page, "true_rank").text, count(page, "visible").text).text);
    const bool coded = !isnan(value(page, "error_ratio"));
    put_row(page, coded ? "rank by code" : "rank by the method", count(page, "method_rank").text);
    if (coded) put_row(page, "code error", label_of("%.2f× the median", value(page, "error_ratio")).text);
    put_row(page, "rank by error", count(page, "error_rank").text);
    if (!isnan(value(page, "protected")))
        put_row(page, "safeguard",
                label_of("%s the worst %s", value(page, "protected") == 1 ? "among" : "not among",
                         count(page, "protected_keys").text)
                    .text);
    put_row(page, "its mass", format_value(UNIT_FRACTION, value(page, "key_mass")).text);
    put_row(page, "mass this head kept", format_value(UNIT_FRACTION, value(page, "head_mass")).text);
    put_row(page, "layer, head", label_of("%s, %s", count(page, "layer").text, count(page, "head").text).text);
    put_row(page, "key, query at", label_of("%.0f, %.0f", value(page, "key"), value(page, "query")).text);
    area_paragraph(page->area, page->y + 1, MUTED,
                   page->token ? "A replay of the dense model's own activations."
                   : chosen    ? "The heaviest case over all queries."
                               : "The worst case over all queries.");
}

static void describe_screening(Page *page, const Result *result) {
    const double mismatches = value(page, "mismatches");
    if (!isnan(mismatches))
        page->y =
            area_paragraph(page->area, 0, (Style){(mismatches == 0 ? GOOD : BAD).ink, 0, STYLE_BOLD},
                           mismatches == 0 ? "The IDs equal full scoring's." : "Some IDs differ from full scoring's.");
    page->y = 1 + area_paragraph(page->area, page->y, PLAIN,
                                 result_series(result, "bound")
                                     ? "A key is scored in full only if its bound reaches the threshold. Slack and a "
                                       "low threshold both let more through."
                                     : "No bound was used here, so every key was scored in full.");
    const char *layer = settings_get(&result->params, "layer");
    put_row(page, "layer", layer ? layer : "");
    const Names names = runs_reported((Runs){1, &result});
    for (int i = 0; i < names.count; i++) {
        const Metric metric = metric_or_plain(names.items[i]);
        put_row(page, metric.label, format_value(metric.unit, value(page, metric.name)).text);
    }
    for (Setting each = {0}; settings_next(&result->facts, &each);)
        if (strncmp(each.name, "chosen_", 7) == 0) put_row(page, label_of("auto %s", each.name + 7).text, each.value);
}

void dive_describe(const Result *result, int token, Area area) {
    Page page = {.area = area, .values = &result->metrics, .token = token};
    if (isnan(value(&page, "key")))
        describe_screening(&page, result);
    else
        describe_key(&page);
}
