/* Reads the program and its libraries as they lie in memory.
 *
 * dlopen, dlsym and dladdr would be simpler, but the job would notice them: they run constructors
 * early, keep a closed library loaded, replace dlerror's text, and wait for the loader's lock,
 * which a constructor holds while it waits for a thread that calls MPI. */
#pragma once
#define _GNU_SOURCE

#include <link.h>
#include <stdbool.h>
#undef AT_FLAGS /* the flight log has one of its own */

enum { PLT_TABLE, DATA_TABLE, TABLES };
enum { CALLED = 1, READ = 2 };

struct object {
    const char *path; /* empty for the program */
    char *base;
    const ElfW(Phdr) * segments;
    int segment_count;
    const ElfW(Sym) * symbols;
    const ElfW(Half) * versions;
    const char *strings;
    const uint32_t *gnu_hash, *hash;
    const ElfW(Rela) * relocations[TABLES];
    size_t relocation_count[TABLES];
};

/* A place that the loader fills with the address of a symbol. */
struct import {
    const char *name;
    void **slot;
    const ElfW(Rela) * relocation;
    bool is_in_plt;
    unsigned uses;
};

struct object object_from(const struct dl_phdr_info *info);
/* Finds the loaded object that an address lies in, and says whether there is one. */
bool find_object(const void *address, struct object *found);
bool contains(const struct object *object, const void *address);
/* Returns the address of what the object exports under this name, or NULL. */
void *definition(const struct object *object, const char *name);
/* Returns the name of the exported function that an address lies in, or "". */
const char *function_at(const struct object *object, const void *address);
/* Steps through an object's imports. Begin with an import of zeros. */
bool next_import(const struct object *object, struct import *import);
/* Fills in `uses`. An object cannot tell what is in a slot that is CALLED and nothing else. */
void note_uses(const struct object *object, struct import *imports, int count);
bool write_slot(const struct object *object, void **slot, void *value);
