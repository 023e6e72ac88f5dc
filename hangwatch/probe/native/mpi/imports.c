/* Points those imports that the loader binds to MPI at the stand-ins, and leaves all others alone.
 *
 * Where a call to MPI cannot be taken without the job being able to tell, it is left too, and the
 * log says that its counts are not the whole story. */
#include "objects.h"
#include "shim.h"

#include <stdlib.h>
#include <string.h>

#define MARK_OF_MPI "PMPI_Get_library_version"

_Atomic uint64_t unloads;

/* All of this is used only while dl_iterate_phdr keeps other threads from changing its list. */
static struct object *objects; /* in the order of their loading */
static size_t object_count, startup_count;
static const struct object *library; /* MPI */
static uint64_t loads;

/* A lazy import that was taken because its name had only one definition. */
static struct forecast {
    void **slot, *unbound;
    struct symbol *route;
    struct forecast *older;
} *forecasts;

static const struct object *owner_of(const void *address) {
    for (size_t at = 0; at < object_count; at++) {
        if (contains(&objects[at], address))
            return &objects[at];
    }
    return NULL;
}

static bool is_mpi(const struct object *object) {
    /* With MPI 5's standard ABI, each has other handles. */
    const char *name = strrchr(object->path, '/');
    return definition(object, MARK_OF_MPI) && !(name && strstr(name, "_abi"));
}

/* Returns the first object from this one on that defines the name. */
static const struct object *definer_from(const struct object *first, const char *name) {
    for (const struct object *each = first; each < objects + object_count; each++) {
        if (definition(each, name))
            return each;
    }
    return NULL;
}

/* Until its first call, a lazy slot leads back into the object's own PLT. */
static bool is_unbound(const struct object *object, const struct import *import) {
    return import->is_in_plt && contains(object, *import->slot) &&
           *import->slot != definition(object, import->name);
}

/* Returns the object whose function an import reaches, or NULL if that is none or is not certain.
 *
 * What was loaded at the start is searched in that order. The order for a later library depends
 * on the flags of each dlopen, which cannot be read, so there must be no choice. */
static const struct object *provider_of(const struct object *object, const struct import *import) {
    if (!is_unbound(object, import)) {
        void *bound;
        memcpy((void *)&bound, (void *)import->slot,
               sizeof bound); /* a packed structure may hold it */
        const struct object *owner = owner_of(bound);
        return owner && definition(owner, import->name) == bound ? owner : NULL;
    }
    if (getenv("LD_AUDIT")) /* an auditor has a say in each binding */
        return NULL;
    const struct object *first = definer_from(objects, import->name);
    if (!first || (object < objects + startup_count && first < objects + startup_count))
        return first;
    return definer_from(first + 1, import->name) ? NULL : first;
}

/* MPI's Fortran libraries and profiling tools go on to its PMPI_ names, or to Fortran's pmpi_.
 * Stubs do not. */
static bool leads_to_mpi(const struct object *object, bool may_be_fortran) {
    if (object == library)
        return true;
    for (struct import import = {0}; next_import(object, &import);) {
        bool is_c = !strncmp(import.name, "PMPI_", 5);
        if (!is_c && strncmp(import.name, "pmpi_", 5) != 0)
            continue;
        const struct object *provider = provider_of(object, &import);
        if (provider && provider != object)
            return provider == library ||
                   (!is_c && may_be_fortran && leads_to_mpi(provider, false));
    }
    return false;
}

static bool has_import(const struct object *object, const char *name) {
    for (struct import import = {0}; next_import(object, &import);) {
        if (!strcmp(import.name, name))
            return true;
    }
    return false;
}

static struct symbol *routes_of(const char *name) {
    if (strncmp(name, "MPI_", 4) != 0 && strncmp(name, "mpi_", 4) != 0)
        return NULL;
    struct symbol *const *routes = symbols;
    while (*routes && strcmp((*routes)->name, name) != 0)
        routes++;
    return *routes;
}

static void miss(const struct symbol *symbol) {
    handler *handle = symbol->function->handle;
    if (handle != init && handle != finalize && handle != abort_job) /* these count for nothing */
        flight[AT_FLAGS] |= PARTIAL;
}

/* Returns the route to a function, taking one that is unused or whose library has gone. */
static struct symbol *route_to(struct symbol *routes, void *function) {
    struct symbol *spare = NULL;
    for (struct symbol *route = routes; route < routes + ROUTES; route++) {
        if (route->next == function)
            return route;
        const struct object *owner = owner_of(route->next);
        if (!spare && (!owner || definition(owner, route->name) != route->next))
            spare = route;
    }
    if (spare) {
        spare->next = function;
        spare->was_called = false;
    }
    return spare;
}

static bool remember(const struct import *import, struct symbol *route) {
    struct forecast *made = malloc(sizeof *made);
    if (made) {
        *made = (struct forecast){import->slot, *import->slot, route, forecasts};
        forecasts = made;
    }
    return made;
}

/* Gives a slot back to the loader if its name has gained a definition before its first call. */
static void review_forecasts(void) {
    for (struct forecast **link = &forecasts, *each; (each = *link);) {
        const struct object *owner = owner_of((void *)each->slot);
        const struct object *first = definer_from(objects, each->route->name);
        bool is_open = owner && *each->slot == each->route->stand_in && !each->route->was_called;
        if (is_open && first && !definer_from(first + 1, each->route->name)) {
            link = &each->older;
            continue;
        }
        if (is_open) {
            write_slot(owner, each->slot, each->unbound);
            miss(each->route);
        }
        *link = each->older;
        free(each);
    }
}

static bool rebind(const struct object *object, const struct import *import) {
    const struct object *provider = provider_of(object, import);
    if (import->uses != CALLED || !provider)
        return false;
    struct symbol *route = route_to(routes_of(import->name), definition(provider, import->name));
    bool is_forecast = is_unbound(object, import) &&
                       (object >= objects + startup_count || provider >= objects + startup_count);
    return route && (!is_forecast || remember(import, route)) &&
           write_slot(object, import->slot, route->stand_in);
}

/* Says whether an import is ours to take. If it may reach MPI all the same, the log is told. */
static bool reaches_mpi(const struct object *object, const struct import *import) {
    const struct symbol *routes = routes_of(import->name);
    const struct object *provider = routes ? provider_of(object, import) : NULL;
    if (provider && leads_to_mpi(provider, true))
        return true;
    if (provider && !is_mpi(provider) && has_import(provider, "dlsym"))
        miss(routes); /* it may be a tool that goes on by RTLD_NEXT */
    if (routes && !provider && is_unbound(object, import) && definer_from(objects, import->name))
        miss(routes);
    return false;
}

static void rebind_object(const struct object *object) {
    struct import *imports = NULL;
    int count = 0;
    for (struct import import = {0}; next_import(object, &import);) {
        if (!reaches_mpi(object, &import))
            continue;
        struct import *more = realloc(imports, (count + 1) * sizeof *more);
        if (!more) {
            miss(routes_of(import.name));
            continue;
        }
        imports = more;
        imports[count++] = import;
    }
    note_uses(object, imports, count);
    for (int at = 0; at < count; at++) {
        if (!rebind(object, &imports[at]))
            miss(routes_of(imports[at].name));
    }
    free(imports);
}

/* Returns one of the names that are stood in for, if an object in this range defines it. */
static const struct symbol *any_defined(size_t first, size_t end) {
    for (size_t at = first; at < end; at++) {
        for (struct symbol *const *routes = symbols; *routes; routes++) {
            if (definition(&objects[at], (*routes)->name))
                return *routes;
        }
    }
    return NULL;
}

static void rebind_from(size_t first) {
    static const void *former_mpi;
    library = NULL;
    for (size_t at = 0; at < object_count && !library; at++) {
        if (is_mpi(&objects[at]))
            library = &objects[at];
    }
    const void *mpi_now = library ? definition(library, MARK_OF_MPI) : NULL;
    if (mpi_now != former_mpi)
        use_mpi_at(mpi_now);
    former_mpi = mpi_now;
    review_forecasts();
    if (!library)
        return;
    if (any_defined(first, object_count)) { /* older lazy imports may now have somewhere to go */
        first = 0;
        const struct symbol *built_in = any_defined(0, 1);
        if (built_in) /* the program calls its own wrapper with no import */
            miss(built_in);
    }
    for (const struct object *each = objects + first; each < objects + object_count; each++) {
        if (each != library && !is_ignored(each->path))
            rebind_object(each);
    }
}

static int count_object(struct dl_phdr_info *info, size_t size, void *count) {
    (void)info, (void)size;
    ++*(size_t *)count;
    return 0;
}

static int add_object(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    objects[object_count++] = object_from(info);
    return 0;
}

static int rebind_new(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    size_t count = 0, added = info->dlpi_adds - loads;
    if (!added)
        return 1;
    dl_iterate_phdr(count_object, &count);
    objects = calloc(count + 1, sizeof *objects);
    if (!objects) {
        flight[AT_FLAGS] |= PARTIAL;
        return 1;
    }
    object_count = 0;
    dl_iterate_phdr(add_object, NULL);
    if (!loads && !has_python)
        startup_count = count;
    loads = info->dlpi_adds;
    unloads = info->dlpi_subs;
    /* New objects come last. Some may have gone again, and looking at one twice does no harm. */
    rebind_from(added < count ? count - added : 0);
    free(objects);
    return 1;
}

void rebind_imports(void) { dl_iterate_phdr(rebind_new, NULL); }

static int try_for_mpi(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    struct object object = object_from(info);
    return is_mpi(&object);
}

bool is_mpi_loaded(void) { return dl_iterate_phdr(try_for_mpi, NULL); }
