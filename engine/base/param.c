#include "engine/base/param.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/spelling.h"

// Numbers are read as whole billionths, so that 7% of 100 is 7 and not 7.000000000000001.
__extension__ typedef __int128 Billionths;
static const int64_t BILLION = 1000000000;

typedef struct {
    Billionths value;
    bool is_share; // written with % or, without a suffix, with a decimal point
} Decimal;

static bool read_decimal(const char *text, Decimal *decimal) {
    Billionths digits = 0, divisor = 1;
    int count = 0;
    bool has_point = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !has_point); text++) {
        if (*text == '.') {
            has_point = true;
            continue;
        }
        if (++count > 20) return false;
        digits = digits * 10 + (*text - '0');
        if (has_point) divisor *= 10;
    }
    const int suffix = toupper((unsigned char)*text);
    if (count == 0 || (suffix && (text[1] || !strchr("KM%", suffix)))) return false;
    digits *= (Billionths)BILLION * (suffix == 'K' ? 1 << 10 : suffix == 'M' ? 1 << 20 : 1);
    divisor *= suffix == '%' ? 100 : 1;
    *decimal = (Decimal){.value = digits / divisor, .is_share = suffix == '%' || (has_point && !suffix)};
    return digits % divisor == 0;
}

static bool read_typed(const char *text, Decimal *decimal) {
    char number[NUMBER_TEXT_SIZE];
    return spelling_of_number(text, number) && read_decimal(number, decimal);
}

static bool read_real(const char *text, double *number) {
    char *end = NULL;
    *number = strtod(text, &end);
    return end != text && !*end && strspn(text, "0123456789+-.eE") == strlen(text) && isfinite(*number);
}

static Status refuse(const Param *param, const char *text, const char *wanted, Error *error) {
    return FAIL(error, STATUS_BAD_INPUT, "--%s takes %s%s%s, not '%s'", param->name, wanted,
                param->words ? ", or " : "", param->words ? param->words : "", text);
}

static Status parse_count(const Param *param, const char *text, char *canonical, Error *error) {
    Decimal decimal;
    if (read_typed(text, &decimal) && !decimal.is_share && decimal.value % BILLION == 0) {
        const Billionths count = decimal.value / BILLION;
        if ((double)count >= param->low && (double)count <= param->high) {
            snprintf(canonical, PARAM_TEXT_SIZE, "%" PRId64, (int64_t)count);
            return STATUS_OK;
        }
    }
    char wanted[128];
    snprintf(wanted, sizeof wanted, "a whole number from %.0f to %.0f%s", param->low, param->high,
             param->type == PARAM_AMOUNT ? " or a share above 0 and up to 100%" : "");
    return refuse(param, text, wanted, error);
}

static bool spell_share(const char *text, double low, double high, char *canonical) {
    Decimal decimal;
    if (!read_typed(text, &decimal)) return false;
    const double share = (double)decimal.value / (double)BILLION;
    if (share < low || share > high) return false;
    int length = snprintf(canonical, PARAM_TEXT_SIZE, "%.7f", share * 100);
    while (canonical[length - 1] == '0') length--;
    if (canonical[length - 1] == '.') length--;
    memcpy(canonical + length, "%", 2);
    return true;
}

static Status parse_share(const Param *param, const char *text, char *canonical, Error *error) {
    if (spell_share(text, param->low, param->high, canonical)) return STATUS_OK;
    char wanted[128];
    snprintf(wanted, sizeof wanted, "a share from %g%% to %g%%", param->low * 100, param->high * 100);
    return refuse(param, text, wanted, error);
}

static Status parse_amount(const Param *param, const char *text, char *canonical, Error *error) {
    Decimal decimal;
    const double lowest = param->low > 0 ? 0.5 / (double)BILLION : 0;
    if (read_typed(text, &decimal) && decimal.is_share && spell_share(text, lowest, 1, canonical)) return STATUS_OK;
    return parse_count(param, text, canonical, error);
}

static Status parse_real(const Param *param, const char *text, char *canonical, Error *error) {
    double number = 0;
    char plain[NUMBER_TEXT_SIZE];
    const bool is_number = read_real(text, &number) || (spelling_of_number(text, plain) && read_real(plain, &number));
    if (is_number && number >= param->low && number <= param->high) {
        snprintf(canonical, PARAM_TEXT_SIZE, "%.15g", number + 0.0); // adding zero turns -0 into 0
        return STATUS_OK;
    }
    char wanted[128];
    snprintf(wanted, sizeof wanted, "a number from %g to %g", param->low, param->high);
    return refuse(param, text, wanted, error);
}

static Status parse_text(const Param *param, const char *text, char *canonical, Error *error) {
    if (!*text) return FAIL(error, STATUS_BAD_INPUT, "--%s needs a value", param->name);
    if (strlen(text) >= PARAM_TEXT_SIZE)
        return FAIL(error, STATUS_BAD_INPUT, "the value of --%s is over %d bytes long", param->name,
                    PARAM_TEXT_SIZE - 1);
    memmove(canonical, text, strlen(text) + 1);
    return STATUS_OK;
}

static Status refuse_choice(const Param *param, const char *text, Error *error) {
    Suggestion suggestion = {text};
    char word[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(param->words, i, word); i++) suggestion_consider(&suggestion, word);
    return FAIL(error, STATUS_BAD_INPUT, "--%s takes %s, not '%s'%s", param->name, param->words, text,
                suggestion.question);
}

Status param_parse(const Param *param, const char *text, char canonical[PARAM_TEXT_SIZE], Error *error) {
    // A file may well be called "Auto".
    const int word = param->type == PARAM_PATH ? -1 : param_typed_index(param->words, text);
    if (param_word_at(param->words, word, canonical)) return STATUS_OK;
    switch (param->type) {
    case PARAM_COUNT: return parse_count(param, text, canonical, error);
    case PARAM_REAL: return parse_real(param, text, canonical, error);
    case PARAM_SHARE: return parse_share(param, text, canonical, error);
    case PARAM_AMOUNT: return parse_amount(param, text, canonical, error);
    case PARAM_CHOICE: return refuse_choice(param, text, error);
    default: return parse_text(param, text, canonical, error);
    }
}

// The step next to a number that is not itself a step, or -1.
static int neighbouring_step(const char *steps, const char *text, int direction) {
    char word[PARAM_TEXT_SIZE];
    double number = 0, step = 0;
    if (!param_number(text, &number)) return 0;
    int below = -1;
    for (int i = 0; param_word_at(steps, i, word); i++) {
        if (param_number(word, &step) && step > number) return direction > 0 ? i : i - 1;
        below = i;
    }
    return direction > 0 ? -1 : below;
}

bool param_step(const Param *param, const char *text, int direction, char stepped[PARAM_TEXT_SIZE]) {
    const char *steps = param->steps ? param->steps : param->words;
    const int place = param_word_index(steps, text);
    return param_word_at(steps, place >= 0 ? place + direction : neighbouring_step(steps, text, direction), stepped);
}

bool param_number(const char *text, double *number) {
    Decimal decimal;
    if (!read_decimal(text, &decimal)) return read_real(text, number);
    *number = (double)decimal.value / (double)BILLION;
    return true;
}

static int64_t amount(const char *text, int64_t total, int64_t rounding) {
    Decimal decimal;
    if (!read_decimal(text, &decimal)) return 0;
    return (int64_t)((decimal.value * (decimal.is_share ? total : 1) + rounding) / BILLION);
}

int64_t param_amount_up(const char *text, int64_t total) {
    return amount(text, total, BILLION - 1);
}

int64_t param_amount_down(const char *text, int64_t total) {
    return amount(text, total, 0);
}

int param_word_index(const char *words, const char *text) {
    char word[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(words, i, word); i++)
        if (strcmp(word, text) == 0) return i;
    return -1;
}

int param_typed_index(const char *words, const char *typed) {
    char word[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(words, i, word); i++)
        if (spelling_matches(typed, word)) return i;
    return -1;
}

bool param_word_at(const char *words, int index, char word[PARAM_TEXT_SIZE]) {
    for (; words && index > 0; index--) {
        words = strchr(words, '|');
        if (words) words++;
    }
    if (!words || index < 0) return false;
    snprintf(word, PARAM_TEXT_SIZE, "%.*s", (int)strcspn(words, "|"), words);
    return true;
}
