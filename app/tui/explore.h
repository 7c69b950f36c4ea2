// Explore: a form of parameters and four live charts. Everything on it follows from the settings. They decide a plan of
// tasks, the worker turns those into outcomes, and the charts are built from whichever outcomes have arrived.
#pragma once

#include "app/tui/action.h"
#include "engine/replay/catalog.h"
#include "experiments/task.h"

enum { MOST_UNDOS = 64, MOST_PLANNED_TASKS = 360, LAYERS_SIZE = 1024 };
enum { PANE_MAP, PANE_CURVE, PANE_SERIES, PANE_LATENCY };

// The two maps that are made of many runs. Any other is a series of the one run.
#define NEEDLE_MAP "needles"
#define SETTINGS_MAP "budget-bits"

// What the user chose. Parameters of other methods stay in it for when those come back.
typedef struct {
    Settings given;
    Kind kind;
} Choice;

// The files that the arrow keys step one parameter through: a folder's captures, or a model's texts or prompts.
typedef struct {
    const char *name; // NULL if there are none
    TextList paths;
    bool are_needles; // the captures make a needle grid
    Arena arena;
} FileList;

typedef enum { ROLE_PREVIEW, ROLE_MAIN, ROLE_POINT, ROLE_TILE, ROLE_VERSUS_TILE, ROLE_SPEED } JobRole;

typedef struct {
    JobRole role;
    uint64_t key;
    Task task;
} PlannedTask;

// In the order of the work. The first two tasks are the preview and the main run, which for a model are the same.
typedef struct {
    int count;
    PlannedTask tasks[MOST_PLANNED_TASKS];
    char map[NAME_SIZE], swept[NAME_SIZE], plotted[NAME_SIZE]; // what the user asked for, or else what applies
    const char *tile_x, *tile_y;                               // NULL unless the map is made of runs
} TaskPlan;

typedef struct {
    Choice choice;
    Settings settings;  // the choice, resolved
    Settings others[2]; // by kind: the last choice of that kind
    Choice undos[MOST_UNDOS];
    int undo_count;
    char layers[LAYERS_SIZE]; // the steps of "layer" for this source
    FileList files;
    Error notice;    // to be said once
    int prompt_keys; // of a model's prompt, which its first run tells; 0 until then

    char selected[NAME_SIZE]; // row of the form
    int first_line;
    bool all_rows;

    char map[NAME_SIZE], swept[NAME_SIZE], plotted[NAME_SIZE], series[NAME_SIZE]; // empty until the user chooses
    char versus[NAME_SIZE]; // a method or "baseline", whose map is subtracted; empty for none
    char salt[24];          // keeps this session's grids apart from those of others
    TaskPlan plan;

    Result shown, baseline; // the latest numbers; an id of 0 while there is no baseline
    bool stale, timed;      // whether `shown` is of earlier settings, and whether its timing has come
    Error failure;          // of the main run; empty if there is none
    PaneSet pane_set;
} Explore;

extern const Action FORM_ACTIONS[];

// explore_choice.c

Status explore_open(Explore *explore, const Settings *given, Error *error);
void explore_close(Explore *explore);

// Each leaves the choice as it was if it fails. An empty value stands for the default.
Status explore_set(Explore *explore, const char *name, const char *value, Error *error);
Status explore_adopt(Explore *explore, const Settings *given, Error *error);
Status explore_repeat(Explore *explore, const Settings *stored, Error *error);
Status explore_switch_kind(Explore *explore, Error *error);
Status explore_undo(Explore *explore, Error *error);

// A copy of the row, with the steps that make sense for this workload. False if it does not apply.
bool explore_row(const Explore *explore, const char *name, Param *row);

// A parameter's value. A model's task chooses its own defaults, which its run shows. NULL if there is none.
const char *explore_value(const Explore *explore, const char *name);

bool explore_has_model(const Explore *explore);

// explore_files.c

// Where the settings name several files, keeps those in `files` and leaves the first in the settings.
Status explore_spread_files(Explore *explore, Settings *given, Error *error);

// The place of the parameter's value among the files, or -1.
int explore_file_place(const Explore *explore, const char *name);

// explore_plan.c

// Plans anew and sets the worker going. Call it after any change.
Status explore_refresh(Ui *ui);

// For the planners. The second adds a task for each value of the swept parameter.
Status explore_plan_task(TaskPlan *plan, JobRole role, const Task *task, Error *error);
Status explore_plan_curve(Explore *explore, const Settings *base, Error *error);

// The maps on offer, as in "needles|mass_by_head".
Label explore_maps(const Explore *explore);

// explore_model.c: what differs where the source is a model.

// The plan's first tasks, up to the model's own curve; and its last, for exact top-k's curve and the needle map.
Status model_plan_main(Explore *explore, Error *error);
Status model_plan_rest(Explore *explore, Error *error);

// Brings the replies and the speed up to date.
void model_show(Ui *ui);

// explore_charts.c

Status explore_update(Ui *ui);

// The task behind the map's cursor, or NULL.
const PlannedTask *explore_tile_task(Ui *ui);

// form.c and result_pane.c

// The rows in view: the usual ones and those that the user has set, or all that apply.
ParamList form_rows(const Explore *explore);
Param form_selected(const Explore *explore);
void form_move(Explore *explore, int rows_down);

// With every row in view, and the frame.
int form_height(const Explore *explore);
void form_draw(Explore *explore, Area area, Area help);
void result_pane_draw(const Explore *explore, Area area);

// form_actions.c

// Sets a parameter and brings everything up to date.
Status explore_change(Ui *ui, const char *name, const char *value);
Status open_source(Ui *ui);
Status ask_source(Ui *ui, LineEditor *editor);
