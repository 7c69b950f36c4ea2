// The readers that methods use for the files that their parameters name.
#pragma once

#include "engine/methods/files.h"

extern const FileReaders FILE_READERS;
