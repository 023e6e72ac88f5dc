/* Finds the user's line. Python decides about each place once, and its answers are kept here. */
#include "probe.h"

enum { PLACES = 4096, WAYS = 4, LIBRARY = 0 };

/* A library's code is kept once, under no instruction. Owning it keeps its address from reuse. */
static struct place {
    PyObject *code;
    int64_t instruction, site;
} places[PLACES + WAYS];

/* Returns the place, or else the one that should make way for it. */
static struct place *find(PyObject *code, int64_t instruction) {
    static unsigned turn;
    uint64_t mixed = ((uintptr_t)code + instruction) * UINT64_C(0x9E3779B97F4A7C15);
    struct place *first = &places[(mixed >> 32U) % PLACES];
    for (struct place *place = first; place < first + WAYS; place++) {
        if (!place->code || (place->code == code && place->instruction == instruction))
            return place;
    }
    return first + turn++ % WAYS;
}

static bool recall(PyObject *code, int64_t instruction, int64_t *site) {
    struct place *place = find(code, instruction);
    *site = place->site;
    return place->code == code && place->instruction == instruction;
}

static bool site_at(PyObject *frame, int64_t *site) {
    static struct reader f_code, f_lasti;
    OWNED code = read_with(&f_code, frame, names.f_code);
    if (code && recall(code, INT64_MIN, site))
        return true;
    OWNED lasti = read_with(&f_lasti, code ? frame : NULL, names.f_lasti);
    int64_t instruction;
    if (!to_number(lasti, &instruction))
        return false;
    if (recall(code, instruction, site))
        return true;
    OWNED answer = PyObject_CallFunctionObjArgs(helpers.site_at, frame, NULL);
    if (!to_position(answer, site))
        return false;
    instruction = *site == LIBRARY ? INT64_MIN : instruction;
    struct place *place = find(code, instruction);
    OWNED former = place->code;
    *place = (struct place){own(code), instruction, *site};
    return true;
}

static bool note_handling(void) {
    PyObject *type, *error, *traceback;
    PyErr_GetExcInfo(&type, &error, &traceback);
    bool is_handling = type && type != Py_None;
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    OWNED done = is_handling ? PyObject_CallObject(helpers.note_handling, NULL) : NULL;
    return done || !is_handling;
}

bool site_of(PyObject *innermost, int64_t *site) {
    OWNED frame = own(innermost ? innermost : Py_None);
    if (!note_handling())
        return false;
    while (frame && frame != Py_None) {
        if (!site_at(frame, site))
            return false;
        if (*site != LIBRARY)
            return true;
        OWNED inner = frame;
        frame = attribute(inner, names.f_back);
    }
    *site = SITES;
    return frame;
}
