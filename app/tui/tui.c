// The loop: sleep until a key, a signal or news from the background, then draw once.
#include "app/tui/tui.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "app/tui/terminal.h"
#include "app/tui/ui.h"
#include "engine/base/numbers.h"

static const int SIGNALS[] = {SIGWINCH, SIGTSTP, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

// Returns the signal if it ends the program, or else 0.
static int take_signal(int descriptor) {
    struct signalfd_siginfo signal;
    if (read(descriptor, &signal, sizeof signal) != sizeof signal || signal.ssi_signo == SIGWINCH) return 0;
    if (signal.ssi_signo != SIGTSTP) return (int)signal.ssi_signo;
    terminal_suspend();
    return 0;
}

static Status converse(Ui *ui, int signals, int *ending, Error *error) {
    enum { KEYBOARD, SIGNAL, WORKER, FIGURE };
    SCOPED_CANVAS(canvas);
    for (bool changed = true; !ui->quitting && !*ending;) {
        if (changed) {
            TRY(terminal_prepare(&canvas, error));
            ui_draw(ui, &canvas);
            terminal_show(&canvas);
        }
        struct pollfd sources[] = {[KEYBOARD] = {STDIN_FILENO, POLLIN},
                                   [SIGNAL] = {signals, POLLIN},
                                   [WORKER] = {worker_descriptor(ui->worker), POLLIN},
                                   [FIGURE] = {drawing_descriptor(&ui->drawing), POLLIN}};
        const int ready = poll(sources, COUNT_OF(sources), ui_timeout_ms(ui));
        if (ready < 0 && errno != EINTR)
            return FAIL(error, STATUS_FAILED, "cannot wait for the keyboard: %s", strerror(errno));
        if (sources[SIGNAL].revents) *ending = take_signal(signals);
        if (sources[KEYBOARD].revents & (POLLHUP | POLLERR | POLLNVAL)) *ending = SIGHUP;
        if (sources[FIGURE].revents) ui_finish_figure(ui);
        for (Label key; !*ending && !ui->quitting && terminal_key(&key);) ui_key(ui, key.text);
        changed = ui_update(ui) || ready != 0;
    }
    return STATUS_OK;
}

Status tui_run(const Settings *given, const char *db_path, BackendOpener *open_cuda, Error *error) {
    sigset_t blocked, before;
    sigemptyset(&blocked);
    for (int i = 0; i < COUNT_OF(SIGNALS); i++) sigaddset(&blocked, SIGNALS[i]);
    const int signals = signalfd(-1, &blocked, SFD_CLOEXEC);
    if (signals < 0) return FAIL(error, STATUS_FAILED, "cannot watch for signals: %s", strerror(errno));
    pthread_sigmask(SIG_BLOCK, &blocked, &before); // before any thread starts, so that all of them inherit it
    int ending = 0;
    Ui *ui = NULL;
    Status status = terminal_open(error);
    if (status == STATUS_OK) status = ui_create(given, db_path, open_cuda, &ui, error);
    if (status == STATUS_OK) status = converse(ui, signals, &ending, error);
    // The worker may need a moment to stop. By then the terminal is back, and a second Ctrl-C ends the wait.
    terminal_close();
    close(signals);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    ui_destroy(ui);
    if (ending) {
        signal(ending, SIG_DFL);
        raise(ending);
    }
    return status;
}
