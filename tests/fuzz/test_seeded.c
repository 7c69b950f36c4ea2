// Changed bytes may be refused, but never do worse. This matters most under the sanitizers.
#include <string.h>

#include "engine/base/arena.h"
#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "tests/check.h"
#include "tests/fuzz/targets.h"
#include "tests/scratch.h"

enum { HEAD = 400 }; // where the structure is

static void change_and_feed(FuzzTarget *target, const char *original, size_t size, int rounds) {
    assert_true(target((const uint8_t *)original, size));
    int accepted = 0;
    for (int round = 0; round < rounds; round++) {
        SCOPED_ARENA(arena);
        uint8_t *changed = ARENA_NEW(&arena, uint8_t, size);
        assert_non_null(changed);
        memcpy(changed, original, size);
        for (int i = 0; i <= round % 2; i++) {
            const uint64_t draw = noise_at(0, round, i);
            changed[(draw >> 8) % MIN(size, HEAD)] =
                round % 4 < 2 ? (uint8_t)draw : (uint8_t) "0123456789-,"[draw % 12];
        }
        accepted += target(changed, size);
    }
    assert_in_range(accepted, 1, rounds - 1);
}

static void parsers_survive_changed_bytes(void **state) {
    (void)state;
    size_t size = 0;
    const char *bytes = scratch_read(TEST_DATA "/same/bf16.safetensors", &size);
    change_and_feed(fuzz_file, bytes, size, 300);
    bytes = scratch_read(TEST_DATA "/same/tuple.pt", &size);
    change_and_feed(fuzz_pickle, memmem(bytes, size, "\x80\x02", 2), HEAD, 3000);
    bytes = scratch_read(TEST_DATA "/same/npy-folder/q.npy", &size);
    change_and_feed(fuzz_npy, bytes, size, 2000);
    change_and_feed(fuzz_text, "recall>=0.9", 11, 500);
    change_and_feed(fuzz_text, "1%..8%:x2,16..32:8", 18, 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(parsers_survive_changed_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
