// The Python package that comes with the program.
#pragma once

#include "experiments/child.h"

// $KEYSIEVE_PYTHON, or else that of the environment that 'keysieve setup' made, or else python3.
const char *python_program(Arena *arena);

// Starts a command line that runs one of the package's commands, and puts the package on Python's path.
Status python_begin(const char *command, Words *words, Error *error);

// Adds the remedy to the error of a Python that did not start.
void python_explain(Error *error);
