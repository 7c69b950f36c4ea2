#include "views/format.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/param.h"
#include "views/text.h"

Label label_of(const char *format, ...) {
    Label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

static Label three_digits(double value, const char *unit) {
    const double size = fabs(value);
    return label_of("%.*f%s", size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2, value, unit);
}

static Label with_commas(double value) {
    const Label digits = label_of("%.0f", fabs(value));
    Label label = label_of("%s", value < 0 ? "-" : "");
    const size_t length = strlen(digits.text);
    for (size_t i = 0; i < length; i++)
        text_append(label.text, sizeof label.text, "%s%c", i && (length - i) % 3 == 0 ? "," : "", digits.text[i]);
    return label;
}

Label format_value(Unit unit, double value) {
    const double size = fabs(value);
    if (isnan(value)) return (Label){0};
    switch (unit) {
    case UNIT_COUNT: return size < 100 && value != round(value) ? label_of("%.1f", value) : with_commas(value);
    case UNIT_BYTES:
        if (size >= 0x1p30) return three_digits(value / 0x1p30, " GiB");
        if (size >= 0x1p20) return three_digits(value / 0x1p20, " MiB");
        return size >= 0x1p10 ? three_digits(value / 0x1p10, " KiB") : label_of("%.0f B", value);
    case UNIT_MICROSECONDS:
        if (size >= 1e6) return three_digits(value / 1e6, " s");
        return size >= 1e3 ? three_digits(value / 1e3, " ms") : three_digits(value, " µs");
    case UNIT_RATIO: return three_digits(value, "×");
    default:
        if (size > 0 && size < 0.001) return label_of("%.1e", value);
        return size < 10 ? label_of("%.3f", value) : three_digits(value, "");
    }
}

Label format_change(Unit unit, double change) {
    if (isnan(change)) return (Label){0};
    if (change == 0) return label_of("=");
    return label_of("%c%s", change > 0 ? '+' : '-', format_value(unit, fabs(change)).text);
}

Label format_setting(const char *value) {
    const size_t length = strlen(value);
    if (length > 3 && length < 16 && strspn(value, "0123456789") == length) {
        const long long count = strtoll(value, NULL, 10);
        if (count % (1 << 20) == 0) return label_of("%lldM", count >> 20);
        if (count % (1 << 10) == 0) return label_of("%lldK", count >> 10);
    }
    const char *slash = length > 1 ? memrchr(value, '/', length - 1) : NULL;
    return label_of("%s", slash ? slash + 1 : value);
}

Metric metric_or_plain(const char *name) {
    const Metric *metric = metric_find(name);
    return metric ? *metric : (Metric){.name = name, .label = name, .unit = UNIT_NUMBER, .help = ""};
}

bool metric_is_headline(const char *name) {
    return param_word_index(
               "accuracy|kl|top1|recall|mass|needle_recall|survival|mismatches|step_us|tokens_per_second|speedup",
               name) >= 0;
}
