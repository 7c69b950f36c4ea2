// All that libkeysieve_files.so exports. Only the library that was built with it may load it.
#include "engine/replay/file_readers.h"

__attribute__((visibility("default"))) const FileReaders *const KEYSIEVE_FILE_READERS = &FILE_READERS;
