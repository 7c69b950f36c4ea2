#include "app/tui/terminal.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "views/text.h"

static const int CRASHES[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};

// A process has one terminal, and a signal handler can reach nothing else.
static struct {
    SCREEN *screen;
    struct termios modes;
    char farewell[256]; // the codes that undo ncurses' set-up
    struct sigaction handlers[COUNT_OF(CRASHES)];
} terminal;

static void restore_handlers(void) {
    for (int i = 0; i < COUNT_OF(CRASHES); i++) sigaction(CRASHES[i], &terminal.handlers[i], NULL);
}

static void on_crash(int number) {
    if (write(STDOUT_FILENO, terminal.farewell, strlen(terminal.farewell)) >= 0)
        tcsetattr(STDIN_FILENO, TCSANOW, &terminal.modes);
    restore_handlers();
    raise(number);
}

static void prepare_for_crashes(void) {
    static const char *const CODES[] = {"sgr0", "cnorm", "rmkx", "rmcup"};
    *terminal.farewell = '\0';
    for (int i = 0; i < COUNT_OF(CODES); i++) {
        const char *code = tigetstr(CODES[i]);
        if (code) text_append(terminal.farewell, sizeof terminal.farewell, "%.*s", (int)strcspn(code, "$"), code);
    }
    for (int i = 0; i < COUNT_OF(CRASHES); i++)
        sigaction(CRASHES[i], &(struct sigaction){.sa_handler = on_crash}, &terminal.handlers[i]);
}

Status terminal_open(Error *error) {
    if (!isatty(STDOUT_FILENO) || tcgetattr(STDIN_FILENO, &terminal.modes) != 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the TUI needs a terminal (with ssh, add -t); for scripts there is 'keysieve run'");
    terminal.screen = newterm(NULL, stdout, stdin);
    if (!terminal.screen || !tigetstr("cup")) {
        const char *name = getenv("TERM");
        terminal_close();
        return FAIL(error, STATUS_BAD_INPUT, "the TUI cannot drive a terminal of type '%s': try TERM=xterm-256color",
                    name ? name : "");
    }
    prepare_for_crashes();
    cbreak();
    noecho();
    nonl();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(20);
    curs_set(0);
    if (start_color() == OK) use_default_colors();
    return STATUS_OK;
}

void terminal_close(void) {
    if (!terminal.screen) return;
    if (*terminal.farewell) restore_handlers();
    endwin();
    delscreen(terminal.screen);
    memset(&terminal, 0, sizeof terminal);
}

void terminal_suspend(void) {
    endwin();
    raise(SIGSTOP);
    refresh();
}

Status terminal_prepare(Canvas *canvas, Error *error) {
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col && is_term_resized(size.ws_row, size.ws_col)) {
        resize_term(size.ws_row, size.ws_col);
        clearok(curscr, TRUE);
    }
    return canvas_reset(canvas, COLS, LINES, look_for(COLORS == 256 && COLOR_PAIRS >= 256), error);
}

static void show_cell(const Cell *cell, int x, int y) {
    const Style style = cell->style;
    const attr_t flags = (style.flags & STYLE_BOLD ? A_BOLD : 0) | (style.flags & STYLE_REVERSE ? A_REVERSE : 0) |
                         (style.flags & STYLE_UNDERLINE ? A_UNDERLINE : 0) | (style.flags & STYLE_DIM ? A_DIM : 0);
    int pair = style.ink || style.paper ? alloc_pair(style.ink ? style.ink : -1, style.paper ? style.paper : -1) : 0;
    pair = MAX(pair, 0);
    cchar_t glyph;
    setcchar(&glyph, (wchar_t[]){(wchar_t)cell->glyph, 0}, flags, 0, &pair); // COLOR_PAIR() would keep 8 bits of it
    mvadd_wch(y, x, &glyph);
}

void terminal_show(const Canvas *canvas) {
    for (int y = 0; y < canvas->height; y++)
        for (int x = 0; x < canvas->width; x++)
            if (canvas->cells[y * canvas->width + x].glyph) show_cell(&canvas->cells[y * canvas->width + x], x, y);
    refresh();
}

bool terminal_key(Label *key) {
    static const struct {
        int code;
        const char *name;
    } NAMES[] = {{KEY_UP, "Up"},
                 {KEY_DOWN, "Down"},
                 {KEY_LEFT, "Left"},
                 {KEY_RIGHT, "Right"},
                 {KEY_HOME, "Home"},
                 {KEY_END, "End"},
                 {KEY_PPAGE, "PgUp"},
                 {KEY_NPAGE, "PgDn"},
                 {KEY_ENTER, "Enter"},
                 {'\r', "Enter"},
                 {'\n', "Enter"},
                 {'\t', "Tab"},
                 {KEY_BTAB, "Shift-Tab"},
                 {27, "Esc"},
                 {' ', "Space"},
                 {KEY_DC, "Delete"},
                 {KEY_BACKSPACE, "Backspace"},
                 {127, "Backspace"},
                 {'\b', "Backspace"}};
    const int code = getch();
    if (code == ERR) return false;
    if (code == '\f') clearok(curscr, TRUE);
    *key = code < ' ' ? label_of("Ctrl-%c", '@' + code) : code < 256 ? label_of("%c", code) : label_of("Unknown");
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (NAMES[i].code == code) *key = label_of("%s", NAMES[i].name);
    return true;
}
