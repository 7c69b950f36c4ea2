// The data and the plot command of each chart kind. Data blocks hold numbers only.
#pragma once

#include "views/export/script.h"

// The data and the plot command.
void script_write_plot(const Script *script);
