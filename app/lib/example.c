// One decode step over 1,000 keys, of which one matches the query. Build it with: cc example.c -lkeysieve
#include <keysieve.h>
#include <stdio.h>

enum { KEYS = 1000, DIM = 64, NEEDLE = 123 };
static float k[KEYS + 1][DIM], v[KEYS + 1][DIM], q[DIM], output[DIM];

int main(void) {
    for (int key = 0; key <= KEYS; key++) {
        k[key][1 + key % (DIM - 1)] = 1;
        v[key][0] = (float)key;
    }
    k[NEEDLE][0] = q[0] = 16;

    const KeysieveLayer layer = {.dtype = KEYSIEVE_FP32, .batch = 1, .heads = 1, .kv_heads = 1, .dim = DIM};
    const char *const params[] = {"method", "binarypc", "budget", "2%", NULL};
    Keysieve *sieve = NULL;
    int status = keysieve_create(&layer, params, &sieve);
    if (status == KEYSIEVE_OK) status = keysieve_index(sieve, k, v, KEYS, 1, NULL, 0);
    if (status == KEYSIEVE_OK) status = keysieve_append(sieve, k[KEYS], v[KEYS], 1);
    if (status == KEYSIEVE_OK) status = keysieve_step(sieve, q, output);
    keysieve_destroy(sieve);

    if (status == KEYSIEVE_OK)
        printf("attended to key %.0f\n", output[0]);
    else
        fprintf(stderr, "%s\n", keysieve_error());
    return status;
}
