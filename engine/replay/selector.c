#include "engine/replay/selector.h"

Status selector_run(const Selector *selector, const IndexerChunk *chunk, const int32_t *previous, int32_t *ids,
                    ScreenReport *report, Error *error) {
    Backend *backend = selector->run->backend;
    if (!selector_screens(selector)) return backend->indexer->select_full(backend, chunk, ids, error);
    Screening screening = *selector->screening;
    if (previous && screening.threshold == THRESHOLD_SEEDS) {
        screening.known = previous;
        screening.known_count = chunk->top_k;
    }
    return backend->indexer->select_screened(backend, chunk, &screening, ids, report, error);
}

Status selector_prime(const Selector *selector, int step, int32_t *ids, const int32_t **previous, Error *error) {
    *previous = NULL;
    if (!selector_screens(selector) || (step == 0 && !selector->batch->primed)) return STATUS_OK;
    const IndexerChunk chunk = batch_chunk(&selector->batch->placed, step - 1, selector->top_k);
    *previous = ids;
    return selector->run->backend->indexer->select_full(selector->run->backend, &chunk, ids, error);
}

IndexerJob selector_last_job(const Selector *selector) {
    const Batch *batch = selector->batch;
    return (IndexerJob){
        .backend = selector->run->backend,
        .settings = selector->run->settings,
        .chunk = batch_chunk(&batch->placed, batch->steps - 1, selector->top_k),
        .host = batch_chunk(&batch->host, batch->steps - 1, selector->top_k),
    };
}
