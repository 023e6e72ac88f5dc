/* Shortcuts for what Horovod does for each gradient. */
#include "probe.h"

#include <string.h>

/* The numbers and objects of adapters/horovod/torch.py's collectives. */
enum { ITS_CALL, NAME_AT, SET_AT, GENERATION };
enum { UNFINISHED, LAST_HANDLE, MODES, PROCESS_SETS, DTYPES, LABELS };

static bool measure(struct shortcut *self, PyObject *tensor, PyObject *shape,
                    struct operation *operation) {
    OWNED dtype = attribute(shape ? tensor : NULL, names.dtype);
    OWNED known = look_up(self->objects[DTYPES], dtype);
    bool is_read = to_number(item(known, 0), &operation->nbytes) &&
                   to_number(item(known, 1), &operation->dtype) && PyTuple_Check(shape);
    for (Py_ssize_t at = 0; is_read && at < PyTuple_Size(shape); at++) {
        int64_t length;
        is_read = to_number(item(shape, at), &length) &&
                  !__builtin_mul_overflow(operation->nbytes, length, &operation->nbytes);
    }
    return is_read;
}

/* Does as Names.begin, for a name that this generation has seen. */
static bool count_use(struct shortcut *self, PyObject *set, PyObject *name,
                      struct operation *operation, int64_t *at) {
    OWNED comm = attribute(set, names.comm);
    OWNED position = attribute(comm, names.at);
    OWNED comm_key = attribute(position ? comm : NULL, names.key);
    OWNED uses = attribute(comm_key ? set : NULL, names.uses);
    OWNED key = uses ? Py_BuildValue("(LO)", (long long)operation->call, name) : NULL;
    OWNED before = look_up(uses, key);
    if (!to_number(before, &operation->seq) || !to_position(position, at) ||
        !to_number(comm_key, &operation->comm) ||
        (words[*at + COMM_SEQ] + 1) % self->numbers[GENERATION] == 0)
        return false;
    OWNED after = PyLong_FromLongLong(++operation->seq);
    if (!after || PyDict_SetItem(uses, key, after))
        return false;
    operation->tag = log_next_seq(words, *at);
    return true;
}

static void write_label(int64_t record, PyObject *label) {
    Py_ssize_t length = PyBytes_Size(label);
    if (record != NO_RECORD && length <= LABEL_SIZE) {
        char *labels = (char *)words + LABELS_BYTES;
        memcpy(labels + (record - RING) / RECORD_WORDS * LABEL_SIZE, PyBytes_AsString(label),
               length);
        put(&words[record + LABEL_BYTES], length);
    }
}

PyObject *horovod_collective(struct shortcut *self, PyObject *args, PyObject *kwargs) {
    struct operation operation = {.call = self->numbers[ITS_CALL], .peer = ANY};
    PyObject *tensor = argument(args, NULL, 0, NULL);
    PyObject *encoded = argument(args, NULL, self->numbers[NAME_AT], NULL);
    if (!tensor || PyList_Check(tensor) || PyTuple_Check(tensor) || !encoded ||
        !PyBytes_Check(encoded) || !PyBytes_Size(encoded))
        return give_up(self, args, kwargs);
    OWNED set =
        look_up(self->objects[PROCESS_SETS], argument(args, NULL, self->numbers[SET_AT], NULL));
    OWNED name = set ? PyUnicode_FromEncodedObject(encoded, NULL, NULL) : NULL;
    OWNED shape = attribute(name ? tensor : NULL, names.shape);
    OWNED key = shape ? PyTuple_Pack(2, name, shape) : NULL;
    OWNED label = look_up(self->objects[LABELS], key);
    int64_t at;
    if (!label || !PyBytes_Check(label) || !measure(self, tensor, shape, &operation) ||
        !site_of((PyObject *)PyEval_GetFrame(), &operation.site) ||
        !count_use(self, set, name, &operation, &at))
        return give_up(self, args, kwargs);
    int64_t record = log_begin(words, &operation, true);
    write_label(record, label);
    PyObject *handle = PyObject_Call(self->original, args, kwargs);
    if (!handle) {
        log_end(words, record, false);
        log_lose_count(words, at);
        return NULL;
    }
    OWNED entry = Py_BuildValue("(LO)", (long long)record, self->objects[MODES]);
    if (!entry || PyList_SetItem(self->objects[LAST_HANDLE], 0, own(handle)) ||
        PyDict_SetItem(self->objects[UNFINISHED], handle, entry)) {
        PyErr_Clear(); /* no memory: nothing will wait for the record */
        log_end(words, record, true);
    }
    return handle;
}

/* Serves a gradient that has arrived. Its objects are the unfinished ones, and Horovod's poll. */
PyObject *horovod_wait(struct shortcut *self, PyObject *args, PyObject *kwargs) {
    PyObject *handle = argument(args, NULL, 0, NULL);
    OWNED entry = look_up(self->objects[UNFINISHED], handle);
    OWNED is_done = entry ? PyObject_CallFunctionObjArgs(self->objects[1], handle, NULL) : NULL;
    int64_t record;
    if (is_done != Py_True || !to_record(item(entry, 0), &record) ||
        PyDict_DelItem(self->objects[UNFINISHED], handle))
        return give_up(self, args, kwargs);
    PyObject *result = PyObject_Call(self->original, args, kwargs);
    log_end(words, record, result);
    return result;
}
