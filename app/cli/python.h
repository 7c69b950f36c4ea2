// The Python package that comes with the program.
#pragma once

// $KEYSIEVE_PYTHON, or else python3.
const char *python_program(void);
