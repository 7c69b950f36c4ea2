// A script runs only if the user has named it to this process. A stored run or a plan file may come from anyone, so the
// script that it names is refused until then. Any thread may call these.
#pragma once

#include "engine/base/error.h"

// Call it where the user types the value of --script, which may be a list.
Status scripts_allow(const char *typed, Error *error);

// `script` may be NULL.
Status scripts_check(const char *script, Error *error);
