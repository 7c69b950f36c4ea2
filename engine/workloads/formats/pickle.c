#include "engine/workloads/formats/pickle.h"

#include <string.h>

#include "engine/base/numbers.h"

enum { MOST_OPERATIONS = 1 << 24 };

typedef enum {
    UNKNOWN,
    IGNORE,
    STOP,
    MARK,
    DISCARD, // the operands
    DUPLICATE,
    PUT,
    MEMOIZE,
    GET,
    CONSTANT, // nothing that matters here, made from the operands
    UNSIGNED,
    SIGNED,
    LONG,
    REAL,
    TEXT,
    BYTES,
    GLOBAL,
    STACK_GLOBAL,
    SEQUENCE, // of the operands
    DICTIONARY,
    EXTEND, // the value under the operands with them
    CALL,
    BUILD, // gives the value under the operand that as its state
    PERSISTENT,
} Effect;

enum { TO_MARK = -1 };

// What each opcode does, how many bytes its argument has, and how many values it takes off the stack.
// clang-format off
static const struct { Effect action; int width, operands; } OPCODES[256] = {
    [0x80] = {IGNORE, 1}, [0x95] = {IGNORE, 8}, [0x98] = {IGNORE}, ['.'] = {STOP, 0, 1}, ['('] = {MARK},
    ['0'] = {DISCARD, 0, 1}, ['1'] = {DISCARD, 0, TO_MARK}, ['b'] = {BUILD, 0, 1}, ['2'] = {DUPLICATE},
    ['q'] = {PUT, 1}, ['r'] = {PUT, 4}, [0x94] = {MEMOIZE}, ['h'] = {GET, 1}, ['j'] = {GET, 4},
    ['N'] = {CONSTANT}, [0x88] = {CONSTANT}, [0x89] = {CONSTANT}, [0x8F] = {CONSTANT}, [0x97] = {CONSTANT},
    [0x82] = {CONSTANT, 1}, [0x83] = {CONSTANT, 2}, [0x84] = {CONSTANT, 4}, [0x92] = {CONSTANT, 0, 3},
    [0x91] = {CONSTANT, 0, TO_MARK}, ['o'] = {CONSTANT, 0, TO_MARK}, [0x90] = {DISCARD, 0, TO_MARK},
    ['K'] = {UNSIGNED, 1}, ['M'] = {UNSIGNED, 2}, ['J'] = {SIGNED, 4}, [0x8A] = {LONG, 1}, [0x8B] = {LONG, 4},
    ['G'] = {REAL, 8}, ['U'] = {TEXT, 1}, ['T'] = {TEXT, 4}, [0x8C] = {TEXT, 1}, ['X'] = {TEXT, 4}, [0x8D] = {TEXT, 8},
    ['C'] = {BYTES, 1}, ['B'] = {BYTES, 4}, [0x8E] = {BYTES, 8}, [0x96] = {BYTES, 8},
    ['c'] = {GLOBAL}, [0x93] = {STACK_GLOBAL, 0, 2},
    [')'] = {SEQUENCE}, [']'] = {SEQUENCE}, [0x85] = {SEQUENCE, 0, 1}, [0x86] = {SEQUENCE, 0, 2},
    [0x87] = {SEQUENCE, 0, 3}, ['t'] = {SEQUENCE, 0, TO_MARK}, ['l'] = {SEQUENCE, 0, TO_MARK},
    ['}'] = {DICTIONARY}, ['d'] = {DICTIONARY, 0, TO_MARK},
    ['a'] = {EXTEND, 0, 1}, ['e'] = {EXTEND, 0, TO_MARK}, ['s'] = {EXTEND, 0, 2}, ['u'] = {EXTEND, 0, TO_MARK},
    ['R'] = {CALL, 0, 2}, [0x81] = {CALL, 0, 2}, ['Q'] = {PERSISTENT, 0, 1},
};
// clang-format on

// An operation adds at most one entry to each array, and an item comes from a stack entry, so none can overflow.
typedef struct {
    const uint8_t *next, *end;
    size_t capacity;
    Pickled *values, **stack, **memo;
    PickledItem *items;
    size_t *marks;
    size_t value_count, item_count, depth, mark_count, memo_count;
} Machine;

typedef struct {
    Effect action;
    uint64_t argument;
    Pickled **operands;
    size_t count;
} Operation;

// NULL if the pickle ends first.
static const uint8_t *take(Machine *machine, uint64_t size) {
    if (size > (uint64_t)(machine->end - machine->next)) return NULL;
    machine->next += size;
    return machine->next - size;
}

static bool decode(Machine *machine, uint8_t opcode, Operation *operation) {
    *operation = (Operation){.action = OPCODES[opcode].action, .count = OPCODES[opcode].operands};
    const uint8_t *argument = take(machine, OPCODES[opcode].width);
    if (!argument) return false;
    memcpy(&operation->argument, argument, OPCODES[opcode].width);
    if (OPCODES[opcode].operands == TO_MARK) {
        if (machine->mark_count == 0) return false;
        operation->count = machine->depth - machine->marks[--machine->mark_count];
    }
    const size_t floor = machine->mark_count ? machine->marks[machine->mark_count - 1] : 0;
    if (operation->count > machine->depth - floor) return false;
    machine->depth -= operation->count;
    operation->operands = machine->stack + machine->depth;
    return true;
}

static void extend(Machine *machine, Pickled *container, const Operation *operation) {
    for (size_t i = 0; i < operation->count; i++) {
        PickledItem *item = &machine->items[machine->item_count++];
        item->value = operation->operands[i];
        *(container->last ? &container->last->next : &container->first) = item;
        container->last = item;
    }
}

static bool read_line(Machine *machine, Pickled *value) {
    const uint8_t *end = memchr(machine->next, '\n', machine->end - machine->next);
    if (!end) return false;
    *value =
        (Pickled){.kind = PICKLED_GLOBAL, .length = (int)(end - machine->next), .text = (const char *)machine->next};
    machine->next = end + 1;
    return true;
}

// Reads the `size` bytes that follow a LONG, TEXT or BYTES.
static bool read_sized(Machine *machine, Effect action, uint64_t size, Pickled *value) {
    const uint8_t *bytes = take(machine, size);
    if (!bytes) return false;
    if (action == TEXT) *value = (Pickled){.kind = PICKLED_TEXT, .length = (int)size, .text = (const char *)bytes};
    if (action == LONG && size <= sizeof value->integer) {
        *value = (Pickled){.kind = PICKLED_INTEGER, .integer = size && bytes[size - 1] >= 0x80 ? -1 : 0};
        memcpy(&value->integer, bytes, size);
    }
    return true;
}

static bool make_value(Machine *machine, const Operation *operation, Pickled *value) {
    Pickled *const *operands = operation->operands;
    const uint64_t argument = operation->argument, swapped = __builtin_bswap64(argument);
    switch (operation->action) {
    case UNSIGNED: *value = (Pickled){.kind = PICKLED_INTEGER, .integer = (int64_t)argument}; break;
    case SIGNED: *value = (Pickled){.kind = PICKLED_INTEGER, .integer = (int32_t)argument}; break;
    case REAL:
        value->kind = PICKLED_REAL;
        memcpy(&value->real, &swapped, sizeof swapped);
        break;
    case LONG:
    case TEXT:
    case BYTES: return read_sized(machine, operation->action, argument, value);
    case GLOBAL: return read_line(machine, &(Pickled){0}) && read_line(machine, value);
    case STACK_GLOBAL:
        if (operands[1]->kind != PICKLED_TEXT) return false;
        *value = (Pickled){.kind = PICKLED_GLOBAL, .length = operands[1]->length, .text = operands[1]->text};
        break;
    case SEQUENCE:
    case DICTIONARY:
        value->kind = operation->action == SEQUENCE ? PICKLED_SEQUENCE : PICKLED_DICTIONARY;
        extend(machine, value, operation);
        break;
    case CALL: *value = (Pickled){.kind = PICKLED_CALL, .callee = operands[0], .argument = operands[1]}; break;
    case PERSISTENT: *value = (Pickled){.kind = PICKLED_PERSISTENT, .argument = operands[0]}; break;
    default: break;
    }
    return true;
}

static bool perform(Machine *machine, const Operation *operation) {
    Pickled *top = machine->depth ? machine->stack[machine->depth - 1] : NULL, *pushed = top;
    const uint64_t slot = operation->action == MEMOIZE ? machine->memo_count++ : operation->argument;
    switch (operation->action) {
    case UNKNOWN: return false;
    case IGNORE:
    case DISCARD: return true;
    case MARK: machine->marks[machine->mark_count++] = machine->depth; return true;
    case PUT:
    case MEMOIZE:
        if (slot < machine->capacity) machine->memo[slot] = top;
        return top && slot < machine->capacity;
    case EXTEND:
        if (top) extend(machine, top, operation);
        return top;
    case BUILD:
        if (top) top->state = operation->operands[0];
        return top;
    case DUPLICATE: break;
    case GET: pushed = slot < machine->capacity ? machine->memo[slot] : NULL; break;
    default:
        pushed = &machine->values[machine->value_count++];
        if (!make_value(machine, operation, pushed)) return false;
    }
    machine->stack[machine->depth++] = pushed;
    return pushed;
}

Status pickle_parse(const uint8_t *bytes, size_t size, Arena *arena, Pickled **root, Error *error) {
    const size_t capacity = MIN(size, MOST_OPERATIONS);
    Machine machine = {.next = bytes,
                       .end = bytes + size,
                       .capacity = capacity,
                       .values = ARENA_NEW(arena, Pickled, capacity),
                       .stack = ARENA_NEW(arena, Pickled *, capacity),
                       .memo = ARENA_NEW(arena, Pickled *, capacity),
                       .items = ARENA_NEW(arena, PickledItem, capacity),
                       .marks = ARENA_NEW(arena, size_t, capacity)};
    TRY(arena_check(arena, error));
    for (size_t done = 0; done < capacity && machine.next < machine.end; done++) {
        const uint8_t *opcode = machine.next++;
        Operation operation;
        const bool is_sound = decode(&machine, *opcode, &operation);
        if (is_sound && operation.action == STOP) {
            *root = operation.operands[0];
            return STATUS_OK;
        }
        if (!is_sound || !perform(&machine, &operation))
            return FAIL(error, STATUS_BAD_INPUT,
                        "the pickle is damaged, or older than protocol 2: opcode 0x%02X at byte %td", *opcode,
                        opcode - bytes);
    }
    if (machine.next == machine.end) return FAIL(error, STATUS_BAD_INPUT, "the pickle is truncated");
    return FAIL(error, STATUS_BAD_INPUT, "the pickle is over the limit of %d operations", MOST_OPERATIONS);
}

Pickled *pickled_at(const Pickled *sequence, int place) {
    static Pickled missing; // never written: only containers are marked as visited
    const PickledItem *item = sequence->kind == PICKLED_SEQUENCE ? sequence->first : NULL;
    for (; item && place > 0; place--) item = item->next;
    return item ? item->value : &missing;
}

bool pickled_is(const Pickled *value, const char *text) {
    return (value->kind == PICKLED_TEXT || value->kind == PICKLED_GLOBAL) && (size_t)value->length == strlen(text) &&
           memcmp(value->text, text, value->length) == 0;
}
