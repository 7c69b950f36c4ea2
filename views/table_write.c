#include <string.h>

#include "engine/base/numbers.h"
#include "views/table.h"
#include "views/text.h"

enum { MOST_COLUMNS = 256 };

static void write_aligned(const Table *table, FILE *file) {
    int widths[MOST_COLUMNS];
    bool numeric[MOST_COLUMNS];
    const int columns = MIN(table->columns, MOST_COLUMNS);
    for (int column = 0; column < columns; column++) {
        widths[column] = table_column_width(table, column);
        numeric[column] = table_column_is_numeric(table, column);
    }
    for (int row = 0; row < table->rows; row++) {
        int blanks = 0; // owed to the next text, so that no line ends in them
        for (int column = 0; column < columns; column++) {
            const char *text = table_field(table, row, column)->text;
            const int slack = widths[column] - (text ? text_width(text) : 0);
            if (text && *text) {
                fprintf(file, "%*s", blanks + (numeric[column] ? slack : 0), "");
                text_write(file, text);
                blanks = numeric[column] ? -slack : 0;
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

static void write_markdown(const Table *table, FILE *file) {
    static const RowSyntax SYNTAX = {"| ", " | ", " |\n", write_markdown_field};
    write_rows(table, 0, 1, &SYNTAX, file);
    for (int column = 0; column < table->columns; column++)
        fputs(table_column_is_numeric(table, column) ? "|--:" : "|---", file);
    fputs("|\n", file);
    write_rows(table, 1, table->rows, &SYNTAX, file);
}

static void write_latex(const Table *table, FILE *file) {
    static const RowSyntax SYNTAX = {"", " & ", " \\\\\n", write_latex_field};
    fputs("% Needs \\usepackage{booktabs}.\n\\begin{tabular}{", file);
    for (int column = 0; column < table->columns; column++)
        fputc(table_column_is_numeric(table, column) ? 'r' : 'l', file);
    fputs("}\n\\toprule\n", file);
    write_rows(table, 0, 1, &SYNTAX, file);
    fputs("\\midrule\n", file);
    write_rows(table, 1, table->rows, &SYNTAX, file);
    fputs("\\bottomrule\n\\end{tabular}\n", file);
}

void table_write(const Table *table, TableFormat format, FILE *file) {
    switch (format) {
    case TABLE_TEXT: write_aligned(table, file); break;
    case TABLE_CSV: write_rows(table, 0, table->rows, &(RowSyntax){"", ",", "\n", write_csv_field}, file); break;
    case TABLE_MARKDOWN: write_markdown(table, file); break;
    case TABLE_LATEX: write_latex(table, file); break;
    }
}
