#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "app/cli/command.h"
#include "engine/base/input_files.h"
#include "views/text.h"

int main(int count, char **words) {
    setlocale(LC_CTYPE, "");  // and no more of the locale, or decimal commas would reach the files
    signal(SIGXFSZ, SIG_IGN); // a file size limit becomes a failed write, with a message
    struct rlimit files;      // each part of a folder stays open, and the usual soft limit is 1,024
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    input_files_track();
    Error error = {0};
    Status status = command_dispatch(count, words, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == STATUS_OK)
        status = FAIL(&error, STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    if (status == STATUS_OK) return 0;
    fputs("keysieve: ", stderr);
    text_write(stderr, error.message);
    fputc('\n', stderr);
    return status == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_FAILED;
}
