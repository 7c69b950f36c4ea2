// A table of text and numbers, and its forms: aligned text, CSV, Markdown and LaTeX.
#pragma once

#include <stdio.h>

#include "views/chart.h"
#include "views/run_summary.h"
#include "views/runs.h"

typedef struct {
    const char *text;  // for people; NULL for an empty field
    const char *exact; // for programs, where it differs: a number in full and in its base unit, or a column's name
    bool is_number;
} Field;

// A zeroed one is empty. Row 0 holds the headings.
typedef struct {
    int rows, columns;
    Field *fields;
    Arena arena;
} Table;

typedef enum { TABLE_TEXT, TABLE_CSV, TABLE_MARKDOWN, TABLE_LATEX } TableFormat;

#define SCOPED_TABLE(name) SCOPED(table_free) Table name = {0}

Status table_create(Table *table, int rows, int columns, Error *error);
Field *table_field(const Table *table, int row, int column);

// Both copy their text. A lack of memory shows in the table's arena. `exact` may be NULL; a NaN leaves the field empty.
void table_set_text(Table *table, int row, int column, const char *text, const char *exact);
void table_set_number(Table *table, int row, int column, Unit unit, double value);

int table_column_width(const Table *table, int column);

// Whether the column holds numbers alone, which align to the right.
bool table_column_is_numeric(const Table *table, int column);

enum { MOST_COLUMNS = 2 * MOST_NAMES + 1 };

// For a table that is written in parts, each with the same headings. A zeroed one has measured nothing.
typedef struct {
    int widths[MOST_COLUMNS];
    bool has_text[MOST_COLUMNS];
} TableLayout;

void table_measure(const Table *part, TableLayout *layout);
void table_write_part(const Table *part, const TableLayout *layout, TableFormat format, bool is_first, bool is_last,
                      FILE *file);

void table_write(const Table *table, TableFormat format, FILE *file);
void table_free(Table *table);

// Writes text so that Markdown shows it as it is.
void markdown_write(FILE *file, const char *text);

// A row for each run: its number, parameters, facts, metrics and timings. If `compact`, only the parameters that vary
// and the main values.
Status table_of_runs(Runs runs, bool compact, Table *table, Error *error);

// The same in two steps, for runs that come a few at a time.
typedef struct {
    Names settings, values;
} RunColumns;

RunColumns table_choose_columns(const RunSummary *summary, bool compact);
Status table_with_columns(Runs runs, const RunColumns *columns, Table *table, Error *error);

// The compact table, with these metrics and timings.
Status table_of_values(Runs runs, const Names *values, Table *table, Error *error);

// A column for each run and a row for each value, and for each parameter that varies.
// Later runs also show their change from the first.
// Unless it is to stand `alone`, it leaves out the source and the method where the runs share them.
Status table_of_comparison(Runs runs, bool alone, Table *table, Error *error);

// A row for everything that one run holds but its series.
Status table_of_details(const Result *run, Table *table, Error *error);

// A row for each point, layer of a bar or tile.
Status table_of_chart(const Chart *chart, Table *table, Error *error);
