// The facts that a run can hold, declared once. Filters know their names, and views know which of them tell runs apart.
#pragma once

// What it says about two runs that differ in a fact.
typedef enum {
    FACT_DESCRIBES,   // nothing: they may well be repeats of one measurement
    FACT_SEPARATES,   // they are unlike, as if it were a parameter
    FACT_OF_WORKLOAD, // they are unlike if their workload's parameters agree: the data changed under its name
    FACT_OF_FILES,    // the same for the files that a method's parameters name
    FACT_OF_METHOD,   // the same for the method's name
} FactRole;

typedef struct {
    const char *name; // NULL ends the table
    FactRole role;
} Fact;

extern const Fact FACTS[];

// FACT_DESCRIBES for a name without a row, such as "chosen_retained".
FactRole fact_role(const char *name);
