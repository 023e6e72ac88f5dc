/* Finds the function that each caller would have reached without us, and which MPI that is. */
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h> /* which has an AT_FLAGS of its own, so this file leaves the header alone */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUCKETS = 1024, LONGEST_VERSION = 8192, MPI_ERR_OTHER = 16 };

struct mpi mpi;

/* What is known of one place that calls one symbol. It is never freed. */
struct binding {
    const struct symbol *symbol;
    void *caller;
    target *next;
    bool is_recorded;
    int64_t site;
    struct binding *older;
};
static struct binding *_Atomic bindings[BUCKETS];

static void *base_of(const void *address) {
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* Looks in a loaded library and in those that it needs. The library then stays loaded. */
static void *look_in(const char *library, const char *name) {
    void *handle = *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : RTLD_NEXT;
    void *found = handle ? dlsym(handle, name) : NULL;
    return base_of(found) == base_of(&mpi) ? NULL : found;
}

struct nth {
    int left;
    char name[PATH_MAX];
};

static int copy_name(struct dl_phdr_info *info, size_t size, void *data) {
    struct nth *nth = data;
    (void)size;
    return !nth->left-- && snprintf(nth->name, sizeof nth->name, "%s", info->dlpi_name) >= 0;
}

/* Returns what the earliest library has, of those that use the same MPI as `own`, which is what the
 * caller's library has by itself, if anything. dlopen may not be called during dl_iterate_phdr. */
static void *look_everywhere(const char *name, void *own, void **core) {
    struct nth nth;
    void *linked = NULL; /* a tool that another library has brought for itself */
    for (int at = 1; (nth.left = at), dl_iterate_phdr(copy_name, &nth); at++) {
        void *found = look_in(nth.name, name), *theirs = look_in(nth.name, "PMPI_Init");
        Dl_info info;
        if (!found || found == linked || (own && theirs != *core) || !dladdr(found, &info))
            continue;
        if (!own || found == own || info.dli_fbase == base_of(theirs) ||
            !strcmp(info.dli_fname, nth.name)) {
            *core = theirs;
            return found;
        }
        linked = found;
    }
    return own;
}

bool is_first_in_line(void) {
    for (const char *const *name = c_names; *name; name++) {
        if (base_of(dlsym(RTLD_DEFAULT, *name)) != base_of(&mpi))
            return false;
    }
    return true;
}

static int as_number(arg handle) { return (int)(intptr_t)handle; }
static arg as_handle(int number) { return (arg)(intptr_t)number; } /* NOLINT(*-int-to-ptr) */

#define FIND(name) (mpi.name = look_in(library, "PMPI_" #name), missing += !mpi.name)

static bool describe(const char *library) {
    int missing = 0;
    static char version[LONGEST_VERSION];
    int length, (*get_version)(char *, int *) = look_in(library, "PMPI_Get_library_version");
    /* With MPI 5's standard ABI, each has other handles. */
    if (!get_version || strstr(library, "_abi") || get_version(version, &length) ||
        !is_first_in_line())
        return false;
    if (!strncmp(version, "Open MPI v4.", 12) || !strncmp(version, "Open MPI v5.", 12)) {
        /* The program may have its own copy of this variable. */
        void *no_request = dlsym(RTLD_DEFAULT, "ompi_request_null");
        mpi = (struct mpi){.is_open_mpi = true, .self = 1, .no_comm = 2, .nobody = -2};
        mpi.no_request =
            (intptr_t)(no_request ? no_request : look_in(library, "ompi_request_null"));
        FIND(Request_f2c), FIND(Comm_c2f), FIND(Comm_f2c), FIND(Type_c2f), FIND(Type_f2c);
    } else if (!strncmp(version, "MPICH Version:", 14)) {
        mpi = (struct mpi){.world = 0x44000000, .self = 0x44000001, .no_comm = 0x04000000};
        mpi.no_type = 0x0c000000, mpi.no_request = 0x2c000000, mpi.nobody = -1;
        mpi.Comm_c2f = mpi.Type_c2f = as_number, mpi.Comm_f2c = mpi.Type_f2c = as_handle;
    } else {
        return false;
    }
    FIND(Initialized), FIND(Finalized), FIND(Query_thread), FIND(Comm_rank), FIND(Comm_size);
    FIND(Comm_test_inter), FIND(Comm_group), FIND(Group_free), FIND(Group_translate_ranks);
    FIND(Type_size), FIND(Group_size);
    mpi.File_f2c = look_in(library, "PMPI_File_f2c");
    mpi.File_get_group = look_in(library, "PMPI_File_get_group");
    mpi.stamper.create_keyval = look_in(library, "PMPI_Comm_create_keyval");
    mpi.stamper.set_attr = look_in(library, "PMPI_Comm_set_attr");
    missing += !mpi.stamper.create_keyval || !mpi.stamper.set_attr;
    return !missing;
}

/* Says whether this is the process's first MPI, and one whose handles are known. */
static bool is_known(void *core) {
    static void *_Atomic first, *_Atomic known;
    Dl_info info;
    void *none = NULL;
    if (core && atomic_compare_exchange_strong(&first, &none, core) && dladdr(core, &info) &&
        describe(info.dli_fname))
        known = core;
    return core && known == core;
}

/* The agent turns the offset into a line. A rank with Python is better placed by its stack. */
static int64_t site_in(const struct link_map *library, const Dl_info *info, void *caller) {
    char program[PATH_MAX] = "", place[256];
    if (has_python || (!*library->l_name && readlink("/proc/self/exe", program, PATH_MAX - 1) < 0))
        return SITES;
    (void)snprintf(place, sizeof place, "%.200s+0x%zx", info->dli_sname ? info->dli_sname : "",
                   (size_t)caller - library->l_addr - 1);
    return log_site(flight, *program ? program : library->l_name, 0, place);
}

static struct binding bind_call(const struct symbol *symbol, void *caller) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_own_log);
    Dl_info info;
    struct link_map *library = NULL;
    const char *path = "";
    if (dladdr1(caller, &info, (void **)&library, RTLD_DL_LINKMAP))
        path = library->l_name;
    /* RTLD_NEXT finds something only if we were preloaded. */
    const char *scope = look_in("", symbol->name) ? "" : path;
    void *next = look_in(scope, symbol->name), *core = look_in(scope, "PMPI_Init");
    /* The caller's caller may be all that we see, and a tool or MPI itself may have been loaded
     * for all libraries, which puts it before the caller's own. */
    bool is_shared = core && core == dlsym(RTLD_DEFAULT, "PMPI_Init");
    if (!next || (*scope && (is_shared || base_of(next) == base_of(core))))
        next = look_everywhere(symbol->name, next, &core);
    struct binding made = {symbol, caller, (target *)next, .site = SITES};
    made.is_recorded = flight && !is_ignored(path) && is_known(core);
    if (made.is_recorded && library && symbol->function->kind)
        made.site = site_in(library, &info, caller);
    return made;
}

static struct binding binding_of(const struct symbol *symbol, void *caller) {
    struct binding *_Atomic *bucket = &bindings[(uintptr_t)caller % BUCKETS];
    for (struct binding *each = *bucket; each; each = each->older) {
        if (each->caller == caller && each->symbol == symbol)
            return *each;
    }
    struct binding made = bind_call(symbol, caller), *kept = made.next ? malloc(sizeof made) : NULL;
    if (kept) {
        *kept = made;
        while (!atomic_compare_exchange_weak(bucket, &kept->older, kept)) {
        }
    }
    return made;
}

/* MPI, its Fortran layer and PMPI tools call MPI in their turn, which must not be counted. */
static _Thread_local int depth;
static void leave(const int *outer) { depth = *outer; }

int dispatch(const struct symbol *symbol, arg *args, void *caller) {
    struct binding binding = binding_of(symbol, caller);
    struct call call = {symbol, symbol->function, args, binding.next, binding.site, MPI_ERR_OTHER};
    if (!call.next) /* the process has no MPI, and only asked whether there is one */
        return call.result;
    /* An error handler may throw. */
    __attribute__((cleanup(leave))) const int outer = depth++;
    bool is_recorded = !outer && binding.is_recorded && is_on();
    if (is_recorded && (call.function->handle == init || is_ready()))
        call.function->handle(&call);
    else
        pass_on(&call);
    return call.result;
}
