#include "engine/workloads/formats/tensor_name.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/param.h"

static const char LAYER_WORDS[] = "layer|layers|l|h|block|blocks|blk";
static const char FILLER_WORDS[] = "states|state|cache|tensor|rope|embed|fp8|fp16|bf16|fp32";

static void append_word(TensorName *name, const char *word) {
    const size_t used = strlen(name->stem);
    snprintf(name->stem + used, STEM_SIZE - used, "%s%s", used ? "_" : "", word);
}

static bool is_word_character(char character) {
    return isalnum((unsigned char)character) || (unsigned char)character >= 0x80;
}

// Copies a run of letters and digits in lower case, but stops before the number of "layer7" or "q7".
static const char *take_word(const char *text, char word[STEM_SIZE]) {
    int length = 0;
    for (word[0] = '\0'; is_word_character(*text) && length < STEM_SIZE - 1; word[length] = '\0') {
        if (isdigit((unsigned char)*text) &&
            (param_word_index(LAYER_WORDS, word) >= 0 || param_word_index("q|k|v", word) >= 0))
            break;
        word[length++] = (char)tolower((unsigned char)*text++);
    }
    return text;
}

// Moves on to the next word and past it. False at the end of the text.
static bool next_word(const char **text, char word[STEM_SIZE]) {
    while (**text && !is_word_character(**text)) ++*text;
    if (!**text) return false;
    *text = take_word(*text, word);
    return true;
}

TensorName tensor_name_parse(const char *text) {
    TensorName name = {.layer = UNNUMBERED, .last_number = -1};
    bool after_layer_word = false;
    for (char word[STEM_SIZE]; next_word(&text, word);) {
        const bool is_number = strspn(word, "0123456789") == strlen(word) && strlen(word) < 9;
        name.last_number = is_number ? (int)strtol(word, NULL, 10) : -1;
        if (is_number && !name.says_layer && (after_layer_word || name.layer == UNNUMBERED)) {
            name.layer = name.last_number;
            name.says_layer = after_layer_word;
        }
        after_layer_word = param_word_index(LAYER_WORDS, word) >= 0;
        if (!is_number && !after_layer_word && param_word_index(FILLER_WORDS, word) < 0) append_word(&name, word);
    }
    return name;
}

bool stem_ends_in(const char *stem, const char *ending) {
    const size_t length = strlen(stem), size = strlen(ending);
    return size && length >= size && strcmp(stem + length - size, ending) == 0 &&
           (length == size || stem[length - size - 1] == '_');
}

bool name_has_word(const char *text, const char *wanted) {
    for (char word[STEM_SIZE]; next_word(&text, word);) {
        if (strcmp(word, wanted) == 0) return true;
    }
    return false;
}

int file_name_layer(const char *path) {
    const char *slash = strrchr(path, '/'), *text = slash ? slash + 1 : path;
    bool after_layer_word = false;
    for (char word[STEM_SIZE]; next_word(&text, word);) {
        if (after_layer_word && strspn(word, "0123456789") == strlen(word) && strlen(word) < 5)
            return (int)strtol(word, NULL, 10);
        after_layer_word = param_word_index("layer", word) >= 0;
    }
    return UNNUMBERED;
}
