#include "app/cli/progress_bar.h"

#include <omp.h>
#include <stdio.h>
#include <unistd.h>

#include "views/text.h"

enum { BAR_WIDTH = 24 };
static const double QUIET_SECONDS = 0.3, REDRAW_SECONDS = 0.1;

static void write_time_left(const ProgressBar *bar) {
    if (bar->done <= bar->skipped) return;
    const long left = (long)((omp_get_wtime() - bar->started) / (bar->done - bar->skipped) * (bar->total - bar->done));
    fprintf(stderr, ", %ld:%02ld left", left / 60, left % 60);
}

static bool draw(void *context, Stage stage, double done) {
    static const char *const DOING[STAGE_COUNT] = {"loading", "indexing", "planning", "stepping", "timing"};
    ProgressBar *bar = context;
    const double now = omp_get_wtime();
    if (now - bar->started < QUIET_SECONDS || now - bar->drawn < REDRAW_SECONDS || !isatty(STDERR_FILENO)) return true;
    const int filled = (int)(BAR_WIDTH * (bar->total > 1 ? (double)bar->done / bar->total : done));
    fputs("\r\033[K[", stderr);
    for (int i = 0; i < BAR_WIDTH; i++) fputc(i < filled ? '#' : '-', stderr);
    fprintf(stderr, "] %s", DOING[stage]);
    if (bar->total > 1) fprintf(stderr, " %d of %d", bar->done + 1, bar->total);
    write_time_left(bar);
    bar->drawn = now;
    bar->is_shown = true;
    return true;
}

void progress_bar_start(ProgressBar *bar, int total) {
    *bar = (ProgressBar){.progress = {.update = draw, .context = bar}, .total = total, .started = omp_get_wtime()};
}

void progress_bar_advance(ProgressBar *bar, bool was_skipped) {
    bar->done++;
    bar->skipped += was_skipped;
}

void progress_bar_log(const ProgressBar *bar, const char *description) {
    if (isatty(STDERR_FILENO)) return;
    fprintf(stderr, "[%d of %d", bar->done, bar->total);
    write_time_left(bar);
    fputs("] ", stderr);
    text_write(stderr, description);
    fputc('\n', stderr);
}

void progress_bar_clear(ProgressBar *bar) {
    if (bar->is_shown) fputs("\r\033[K", stderr);
    bar->is_shown = false;
}
