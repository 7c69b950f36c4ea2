// Decodes a ragged batch over a paged KV cache, in place. Build it with: cc paged_example.c -lkeysieve
//
// It runs on the host. On a GPU the calls are the same, with a device's number in the shape, arrays from cudaMalloc and
// a stream, and the step can be captured in a CUDA graph.
#include <keysieve_ops.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 2, DIM = 64, PAGE_KEYS = 16, ROW_PAGES = 64, PAGES = BATCH * ROW_PAGES, NEW_TOKENS = 3 };

// One KV head, so a page is [PAGE_KEYS, DIM].
static float k[PAGES][PAGE_KEYS][DIM], v[PAGES][PAGE_KEYS][DIM], q[BATCH][DIM], output[BATCH][DIM];
static int32_t page_table[BATCH][ROW_PAGES], lengths[BATCH];

static void check(int status) {
    if (status == KEYSIEVE_OK) return;
    fprintf(stderr, "%s\n", keysieve_error());
    exit(status);
}

// Writes a request's next key, as a model would. Its value is its position, and only a needle matches the query.
static void add_key(int request, int is_needle) {
    static int pages_used;
    const int key = lengths[request]++;
    if (key % PAGE_KEYS == 0) page_table[request][key / PAGE_KEYS] = PAGES - 1 - pages_used++;
    const int page = page_table[request][key / PAGE_KEYS];
    k[page][key % PAGE_KEYS][1 + key % (DIM - 1)] = 1;
    k[page][key % PAGE_KEYS][0] = is_needle ? 16 : 0;
    v[page][key % PAGE_KEYS][0] = (float)key;
}

int main(void) {
    const KeysieveShape shape = {.size = sizeof shape,
                                 .device = KEYSIEVE_HOST,
                                 .dtype = KEYSIEVE_FP32,
                                 .heads = 1,
                                 .kv_heads = 1,
                                 .dim = DIM,
                                 .slots = BATCH,
                                 .max_keys = ROW_PAGES * PAGE_KEYS};
    const char *const params[] = {"method", "binarypc", "budget", "5%", NULL};
    KeysievePlan *plan = NULL;
    KeysievePlanInfo info = {.size = sizeof info};
    check(keysieve_plan(&shape, params, &plan, &info));
    void *index = calloc(1, info.index_bytes), *workspace = calloc(1, info.workspace_bytes);

    const KeysieveStrides strides = {.page = (int64_t)PAGE_KEYS * DIM, .token = DIM};
    const KeysieveCache cache = {.size = sizeof cache,
                                 .k = k,
                                 .v = v,
                                 .k_strides = strides,
                                 .v_strides = strides,
                                 .pages = PAGES,
                                 .page_keys = PAGE_KEYS,
                                 .page_table = page_table[0],
                                 .table_stride = ROW_PAGES};

    // Each request joins with a prompt of its own length.
    const int prompts[BATCH] = {1000, 200}, needles[BATCH] = {123, 45};
    for (int i = 0; i < BATCH; i++) {
        for (int key = 0; key < prompts[i]; key++) add_key(i, key == needles[i]);
        const KeysieveRequest request = {.size = sizeof request, .row = i, .slot = i, .prompt_keys = prompts[i]};
        check(keysieve_plan_index(plan, &cache, &request, index, NULL));
        q[i][0] = 16;
    }

    const KeysieveBatch batch = {.size = sizeof batch, .requests = BATCH, .lengths = lengths, .q = q, .output = output};
    for (int token = 0; token < NEW_TOKENS; token++) {
        for (int i = 0; i < BATCH; i++) add_key(i, 0);
        check(keysieve_plan_step(plan, &cache, &batch, index, workspace, NULL));
        for (int i = 0; i < BATCH; i++)
            printf("request %d, with %d keys, attended to key %.0f\n", i, lengths[i], output[i][0]);
    }

    keysieve_plan_destroy(plan);
    free(index);
    free(workspace);
    return 0;
}
