#include <string.h>

#include "engine/base/numbers.h"
#include "views/table.h"
#include "views/text.h"

void table_measure(const Table *part, TableLayout *layout) {
    for (int column = 0; column < part->columns; column++) {
        const int width = table_column_width(part, column);
        layout->widths[column] = MAX(layout->widths[column], width);
        layout->has_text[column] |= !table_column_is_numeric(part, column);
    }
}

static void write_aligned(const Table *table, const TableLayout *layout, int first, FILE *file) {
    for (int row = first; row < table->rows; row++) {
        int blanks = 0; // owed to the next text, so that no line ends in them
        for (int column = 0; column < table->columns; column++) {
            const char *text = table_field(table, row, column)->text;
            const int slack = layout->widths[column] - (text ? text_width(text) : 0);
            if (text && *text) {
                fprintf(file, "%*s", blanks + (layout->has_text[column] ? 0 : slack), "");
                text_write(file, text);
                blanks = layout->has_text[column] ? 0 : -slack;
            }
            blanks += slack + 2;
        }
        fputc('\n', file);
    }
}

// A spreadsheet would run text that starts like a formula, so an apostrophe goes before it.
static void write_csv_field(const Field *field, FILE *file) {
    const char *text = field->exact ? field->exact : field->text;
    const bool is_formula = !field->is_number && *text && strchr("=+-@", *text), quoted = strpbrk(text, "\",") != NULL;
    fprintf(file, "%s%s", quoted ? "\"" : "", is_formula ? "'" : "");
    for (uint32_t glyph = 0; (glyph = text_next(&text));) {
        if (glyph == '"') fputc('"', file);
        glyph_write(file, glyph);
    }
    if (quoted) fputc('"', file);
}

void markdown_write(FILE *file, const char *text) {
    for (uint32_t glyph = 0; (glyph = text_next(&text));) {
        if (glyph < 0x80 && strchr("\\`*_[]<>|&~$", (int)glyph)) fputc('\\', file);
        glyph_write(file, glyph);
    }
}

static void write_markdown_field(const Field *field, FILE *file) {
    markdown_write(file, field->text);
}

static const char *latex_command(uint32_t glyph) {
    switch (glyph) {
    case '\\': return "\\textbackslash{}";
    case '~': return "\\textasciitilde{}";
    case '^': return "\\textasciicircum{}";
    case '<': return "\\textless{}";
    case '>': return "\\textgreater{}";
    case '|': return "\\textbar{}";
    case '`': return "\\textasciigrave{}";
    case '[': return "{[}"; // after a row's \\ it would open an optional argument
    case '*': return "{*}";
    case L'µ': return "$\\mu$";
    case L'×': return "$\\times$";
    case L'±': return "$\\pm$";
    case GLYPH_UNKNOWN: return "?";
    default: return NULL;
    }
}

static void write_latex_field(const Field *field, FILE *file) {
    const char *text = field->text;
    for (uint32_t glyph = 0; (glyph = text_next(&text));) {
        const char *command = latex_command(glyph);
        if (glyph < 0x80 && strchr("#$%&_{}", (int)glyph)) fputc('\\', file);
        if (command)
            fputs(command, file);
        else
            glyph_write(file, glyph);
    }
}

typedef struct {
    const char *before, *between, *after;
    void (*write_field)(const Field *, FILE *);
} RowSyntax;

static void write_rows(const Table *table, int first, int end, const RowSyntax *syntax, FILE *file) {
    for (int row = first; row < end; row++) {
        for (int column = 0; column < table->columns; column++) {
            fputs(column ? syntax->between : syntax->before, file);
            if (table_field(table, row, column)->text) syntax->write_field(table_field(table, row, column), file);
        }
        fputs(syntax->after, file);
    }
}

static const RowSyntax SYNTAXES[] = {[TABLE_CSV] = {"", ",", "\n", write_csv_field},
                                     [TABLE_MARKDOWN] = {"| ", " | ", " |\n", write_markdown_field},
                                     [TABLE_LATEX] = {"", " & ", " \\\\\n", write_latex_field}};

static void write_head(const Table *table, const TableLayout *layout, TableFormat format, FILE *file) {
    if (format == TABLE_LATEX) {
        fputs("% Needs \\usepackage{booktabs}.\n\\begin{tabular}{", file);
        for (int column = 0; column < table->columns; column++) fputc(layout->has_text[column] ? 'l' : 'r', file);
        fputs("}\n\\toprule\n", file);
    }
    write_rows(table, 0, 1, &SYNTAXES[format], file);
    if (format == TABLE_LATEX) fputs("\\midrule\n", file);
    if (format != TABLE_MARKDOWN) return;
    for (int column = 0; column < table->columns; column++) fputs(layout->has_text[column] ? "|---" : "|--:", file);
    fputs("|\n", file);
}

void table_write_part(const Table *part, const TableLayout *layout, TableFormat format, bool is_first, bool is_last,
                      FILE *file) {
    if (format == TABLE_TEXT) {
        write_aligned(part, layout, is_first ? 0 : 1, file);
        return;
    }
    if (is_first) write_head(part, layout, format, file);
    write_rows(part, 1, part->rows, &SYNTAXES[format], file);
    if (is_last && format == TABLE_LATEX) fputs("\\bottomrule\n\\end{tabular}\n", file);
}

void table_write(const Table *table, TableFormat format, FILE *file) {
    TableLayout layout = {0};
    table_measure(table, &layout);
    table_write_part(table, &layout, format, true, true, file);
}
