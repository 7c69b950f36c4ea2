#include "engine/base/spelling.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"

enum { LONGEST_NAME = 63 };

static const char SPACES[] = " \t\r\n";

char *spelling_trim(char *text) {
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1])) text[--length] = '\0';
    return text + strspn(text, SPACES);
}

static int fold(char letter) {
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool spelling_matches(const char *typed, const char *name) {
    for (typed += strspn(typed, SPACES); *name; typed++, name++)
        if (fold(*typed) != fold(*name)) return false;
    return !typed[strspn(typed, SPACES)];
}

// Reads a plain real and the spaces after it. strtod alone would also take "nan" and hexadecimal.
static bool take_real(const char **text, double *number) {
    const char *start = *text + strspn(*text, SPACES);
    char *end = NULL;
    *number = strtod(start, &end);
    *text = end + strspn(end, SPACES);
    return end != start && strspn(start, "0123456789+-.eE") >= (size_t)(end - start) && isfinite(*number);
}

// A float's own error is rounded away. Real further digits are cut off, so that 2/3 of 300 still rounds up to 200.
static double keep_decimals(double number, int decimals) {
    const double unit = pow(10, decimals), scaled = number * unit;
    return (fabs(scaled - round(scaled)) < 1e-4 ? round(scaled) : trunc(scaled)) / unit;
}

bool spelling_of_number(const char *typed, char number[NUMBER_TEXT_SIZE]) {
    const char *rest = typed;
    double value = 0, divisor = 1;
    if (!take_real(&rest, &value)) return false;
    const bool is_fraction = *rest == '/';
    if (is_fraction) rest++;
    if (is_fraction && (!take_real(&rest, &divisor) || divisor == 0)) return false;
    const char suffix[] = {*rest, '\0'};
    if (*rest && (!strchr("%kKmM", *rest) || rest[1 + strspn(rest + 1, SPACES)])) return false;
    value /= divisor;
    if (!(fabs(value) < 1e15)) return false;
    // A point is kept, since 1.0 is a share where 1 is a count.
    const bool is_whole = value == floor(value) && (value > 1 || !(is_fraction || strchr(typed, '.')));
    const int decimals = is_whole ? 0 : *suffix == '%' ? 7 : 9;
    snprintf(number, NUMBER_TEXT_SIZE, "%.*f%s", decimals, keep_decimals(value, decimals), suffix);
    return true;
}

// The fewest letters to add, drop, change or swap with their neighbour.
static int edit_distance(const char *a, const char *b) {
    const int rows = (int)strlen(a), columns = (int)strlen(b);
    int costs[LONGEST_NAME + 1][LONGEST_NAME + 1] = {0};
    for (int i = 0; i <= rows; i++)
        for (int j = 0; j <= columns; j++) {
            int cost = i + j;
            if (i && j) {
                cost = MIN(costs[i - 1][j], costs[i][j - 1]) + 1;
                cost = MIN(cost, costs[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            }
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) && fold(a[i - 2]) == fold(b[j - 1]))
                cost = MIN(cost, costs[i - 2][j - 2] + 1);
            costs[i][j] = cost;
        }
    return costs[rows][columns];
}

void suggestion_consider(Suggestion *suggestion, const char *name) {
    const size_t length = strlen(suggestion->typed);
    if (length > LONGEST_NAME || strlen(name) > LONGEST_NAME) return;
    const int distance = edit_distance(suggestion->typed, name), most = length > 4 ? 2 : 1;
    if (distance > most || (*suggestion->question && distance >= suggestion->distance)) return;
    suggestion->distance = distance;
    snprintf(suggestion->question, sizeof suggestion->question, "; did you mean '%s'?", name);
}
