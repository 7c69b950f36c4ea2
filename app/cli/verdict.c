#include "app/cli/verdict.h"

#include "app/cli/print.h"
#include "experiments/recommend.h"

_Static_assert((int)MOST_BOUNDS >= (int)MOST_REQUIREMENTS, "a verdict holds every condition");

static MetricLimit bound_of(const Filter *filter) {
    const double number = filter->number;
    MetricLimit bound = {.name = metric_find(filter->name)->name, .low = -INFINITY, .high = INFINITY};
    switch (filter->relation) {
    case IS_BELOW: bound.high = nextafter(number, -INFINITY); break;
    case IS_AT_MOST: bound.high = number; break;
    case IS_ABOVE: bound.low = nextafter(number, INFINITY); break;
    case IS_AT_LEAST: bound.low = number; break;
    default:
        bound.low = number;
        bound.high = number;
        bound.is_excluded = filter->relation == IS_UNEQUAL;
    }
    return bound;
}

Status verdict_of_runs(Runs runs, const char *required, Verdict *verdict, Error *error) {
    SCOPED_ARENA(arena);
    RecommendRequest request = {0};
    Requirement requirement = {.text = required ? required : verdict_usual_requirement(runs)};
    if (requirement.text) TRY(recommend_require(&request, requirement.text, &arena, error));
    for (int i = 0; i < request.requirement_count; i++)
        requirement.bounds[requirement.count++] = bound_of(&request.requirements[i]);
    return verdict_make(runs, &requirement, verdict, error);
}

void print_verdict(const Verdict *verdict) {
    print_paragraph(NULL, verdict->headline);
    putchar('\n');
    for (int i = 0; i < verdict->finding_count; i++)
        print_paragraph(verdict->findings[i].label, verdict->findings[i].text);
    for (int i = 0; i < verdict->unmeasured.count; i++)
        print_paragraph(i ? "" : "Not measured", verdict->unmeasured.items[i]);
}
