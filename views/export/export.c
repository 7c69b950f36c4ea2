#include "views/export/export.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/param.h"

static int ending_index(const char *endings, const char *path) {
    const char *dot = strrchr(path, '.');
    return dot ? param_typed_index(endings, dot) : -1;
}

bool export_is_figure(const char *path) {
    return ending_index(FIGURE_ENDINGS, path) >= 0;
}

Status export_table_format(const char *path, TableFormat *format, Error *error) {
    const int ending = ending_index(TABLE_ENDINGS, path);
    if (ending < 0) return FAIL(error, STATUS_BAD_INPUT, "a table's name must end in .csv, .md or .tex: %s", path);
    *format = (TableFormat)(TABLE_CSV + ending);
    return STATUS_OK;
}

Status export_table(const Table *table, const char *path, Error *error) {
    TableFormat format = TABLE_CSV;
    TRY(export_table_format(path, &format, error));
    SCOPED_PENDING_FILE(output);
    TRY(pending_file_open(&output, path, error));
    table_write(table, format, output.stream);
    return pending_file_commit(&output, error);
}

// Returns 0 or an errno. The child gets neither the terminal nor the caller's blocked signals.
static int spawn_gnuplot(Drawing *drawing, int messages) {
    char *const arguments[] = {"gnuplot", "--default-settings", "-e", "to_stdout = 1", "/dev/stdin", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, drawing->script, O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, fileno(drawing->figure.stream), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    const int failure = posix_spawnp(&drawing->child, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

// gnuplot ends its complaint with the cause.
static void read_last_line(FILE *file, char *line, int size) {
    char read[256];
    while (fgets(read, sizeof read, file)) {
        read[strcspn(read, "\n")] = '\0';
        if (*read) snprintf(line, (size_t)size, "%s", read);
    }
}

static Status start_gnuplot(Drawing *drawing, Error *error) {
    int messages[2];
    if (pipe2(messages, O_CLOEXEC) != 0) return FAIL(error, STATUS_FAILED, "cannot run gnuplot: %s", strerror(errno));
    drawing->messages = fdopen(messages[0], "r");
    const int failure = drawing->messages ? spawn_gnuplot(drawing, messages[1]) : errno;
    close(messages[1]);
    if (!drawing->messages) close(messages[0]);
    if (!failure) return STATUS_OK;
    if (drawing->messages) fclose(drawing->messages);
    drawing->messages = NULL;
    if (failure != ENOENT) return FAIL(error, STATUS_FAILED, "cannot run gnuplot: %s", strerror(failure));
    return FAIL(error, STATUS_FAILED,
                "gnuplot is missing, so only the data and the script were written: 'sudo apt-get install "
                "gnuplot-nox', then run gnuplot on %s",
                drawing->script);
}

int drawing_descriptor(const Drawing *drawing) {
    return drawing->messages ? fileno(drawing->messages) : -1;
}

Status drawing_finish(Drawing *drawing, Error *error) {
    if (!drawing->messages) return STATUS_OK;
    char complaint[256] = "it gave no reason";
    read_last_line(drawing->messages, complaint, sizeof complaint);
    fclose(drawing->messages);
    drawing->messages = NULL;
    int ending = -1;
    while (waitpid(drawing->child, &ending, 0) < 0 && errno == EINTR) continue;
    if (ending == 0) return pending_file_commit(&drawing->figure, error);
    pending_file_abandon(&drawing->figure);
    return FAIL(error, STATUS_FAILED, "gnuplot failed on %s: %s", drawing->script, complaint);
}

Status drawing_start(Drawing *drawing, const Chart *chart, const char *path, FigureSize size, Error *error) {
    const int format = ending_index(FIGURE_ENDINGS, path);
    if (format < 0 && ending_index(TABLE_ENDINGS, path) < 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the name must end in .pdf, .svg or .png, or for the data alone in .csv, .md or .tex: %s", path);
    SCOPED_TABLE(table);
    TRY(table_of_chart(chart, &table, error));
    if (format < 0) return export_table(&table, path, error);

    const int stem = (int)(strrchr(path, '.') - path);
    const char *slash = strrchr(path, '/');
    char data_path[PATH_MAX];
    snprintf(data_path, PATH_MAX, "%.*s.csv", stem, path);
    snprintf(drawing->script, PATH_MAX, "%.*s.gp", stem, path);
    TRY(pending_file_check(path, error));
    TRY(pending_file_check(drawing->script, error));
    TRY(export_table(&table, data_path, error));
    SCOPED_PENDING_FILE(script);
    TRY(pending_file_open(&script, drawing->script, error));
    gnuplot_write(script.stream, chart, (FigureFormat)format, size, slash ? slash + 1 : path);
    TRY(pending_file_commit(&script, error));
    TRY(pending_file_open(&drawing->figure, path, error));
    const Status status = start_gnuplot(drawing, error);
    if (status != STATUS_OK) pending_file_abandon(&drawing->figure);
    return status;
}

Status export_chart(const Chart *chart, const char *path, FigureSize size, Error *error) {
    Drawing drawing = {0};
    TRY(drawing_start(&drawing, chart, path, size, error));
    return drawing_finish(&drawing, error);
}
