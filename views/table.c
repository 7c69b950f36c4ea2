#include "views/table.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "views/text.h"

Status table_create(Table *table, int rows, int columns, Error *error) {
    table->fields = ARENA_NEW(&table->arena, Field, (size_t)rows * columns);
    TRY(arena_check(&table->arena, error));
    table->rows = rows;
    table->columns = columns;
    return STATUS_OK;
}

Field *table_field(const Table *table, int row, int column) {
    return &table->fields[row * table->columns + column];
}

void table_set_text(Table *table, int row, int column, const char *text, const char *exact) {
    double number = 0;
    *table_field(table, row, column) = (Field){.text = arena_copy_text(&table->arena, text),
                                               .exact = exact ? arena_copy_text(&table->arena, exact) : NULL,
                                               .is_number = param_number(exact ? exact : text, &number)};
}

void table_set_number(Table *table, int row, int column, Unit unit, double value) {
    if (!isnan(value))
        table_set_text(table, row, column, format_value(unit, value).text, label_of("%.15g", value).text);
}

int table_column_width(const Table *table, int column) {
    int width = 0;
    for (int row = 0; row < table->rows; row++) {
        const char *text = table_field(table, row, column)->text;
        if (text) width = MAX(width, text_width(text));
    }
    return width;
}

bool table_column_is_numeric(const Table *table, int column) {
    for (int row = 1; row < table->rows; row++) {
        const Field *field = table_field(table, row, column);
        if (field->text && !field->is_number) return false;
    }
    return true;
}

void table_free(Table *table) {
    arena_free(&table->arena);
    *table = (Table){0};
}
