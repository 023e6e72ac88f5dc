#include "objects.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { OLD_VERSION = 0x8000 };

/* The loader adds the base to these addresses, except where it cannot write them. */
static const void *address_in(const struct object *object, const ElfW(Dyn) * entry) {
    uintptr_t base = (uintptr_t)object->base, address = entry->d_un.d_ptr;
    return object->base + (address < base ? address : address - base);
}

static void read_dynamic(struct object *object, const ElfW(Dyn) * entry) {
    size_t relative = 0;
    for (; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SYMTAB)
            object->symbols = address_in(object, entry);
        else if (entry->d_tag == DT_VERSYM)
            object->versions = address_in(object, entry);
        else if (entry->d_tag == DT_STRTAB)
            object->strings = address_in(object, entry);
        else if (entry->d_tag == DT_GNU_HASH)
            object->gnu_hash = address_in(object, entry);
        else if (entry->d_tag == DT_HASH)
            object->hash = address_in(object, entry);
        else if (entry->d_tag == DT_JMPREL)
            object->relocations[PLT_TABLE] = address_in(object, entry);
        else if (entry->d_tag == DT_PLTRELSZ)
            object->relocation_count[PLT_TABLE] = entry->d_un.d_val / sizeof(ElfW(Rela));
        else if (entry->d_tag == DT_RELA)
            object->relocations[DATA_TABLE] = address_in(object, entry);
        else if (entry->d_tag == DT_RELASZ)
            object->relocation_count[DATA_TABLE] = entry->d_un.d_val / sizeof(ElfW(Rela));
        else if (entry->d_tag == DT_RELACOUNT)
            relative = entry->d_un.d_val;
    }
    /* Those that name no symbol come first, and a large library has megabytes of them. */
    if (relative && relative <= object->relocation_count[DATA_TABLE]) {
        object->relocations[DATA_TABLE] += relative;
        object->relocation_count[DATA_TABLE] -= relative;
    }
}

struct object object_from(const struct dl_phdr_info *info) {
    struct object object = {
        .path = info->dlpi_name,
        .base = (char *)info->dlpi_addr, /* NOLINT(*-int-to-ptr) */
        .segments = info->dlpi_phdr,
        .segment_count = info->dlpi_phnum,
    };
    for (int at = 0; at < object.segment_count; at++) {
        if (object.segments[at].p_type == PT_DYNAMIC)
            read_dynamic(&object, (const void *)(object.base + object.segments[at].p_vaddr));
    }
    return object;
}

static const ElfW(Phdr) *
    segment_at(const struct object *object, const void *address, unsigned type) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)object->base;
    for (int at = 0; at < object->segment_count; at++) {
        const ElfW(Phdr) *segment = &object->segments[at];
        if (segment->p_type == type && offset - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

bool contains(const struct object *object, const void *address) {
    return segment_at(object, address, PT_LOAD);
}

struct search {
    const void *address;
    struct object *found;
};

static int try_object(struct dl_phdr_info *info, size_t size, void *data) {
    const struct search *search = data;
    (void)size;
    *search->found = object_from(info);
    return contains(search->found, search->address);
}

bool find_object(const void *address, struct object *found) {
    return dl_iterate_phdr(try_object, &(struct search){address, found});
}

static bool is_export(const struct object *object, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    bool is_old = object->versions && object->versions[index] & (unsigned)OLD_VERSION;
    return symbol->st_shndx != SHN_UNDEF && !is_old &&
           !strcmp(object->strings + symbol->st_name, name);
}

/* GNU's table has a header of four words, a Bloom filter, buckets, and chains. A chain holds the
 * hashes of a run of symbols, and the lowest bit marks its last. */
static const uint32_t *gnu_buckets(const uint32_t *table) {
    return table + 4 + table[2] * (sizeof(ElfW(Addr)) / sizeof *table);
}

static bool ends_chain(const uint32_t *table, uint32_t index) {
    return gnu_buckets(table)[table[0] + index - table[1]] & 1U;
}

static uint32_t gnu_index(const struct object *object, const char *name) {
    const uint32_t *table = object->gnu_hash;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t index = gnu_buckets(table)[hash % table[0]]; index; index++) {
        if (is_export(object, index, name))
            return index;
        if (ends_chain(table, index))
            break;
    }
    return 0;
}

/* System V's table has the numbers of buckets and of symbols, the buckets, and linked chains. */
static uint32_t system_v_index(const struct object *object, const char *name) {
    const uint32_t *table = object->hash;
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4U) + (unsigned char)*letter;
        hash = (hash ^ (hash >> 24U & 0xf0U)) & 0x0fffffffU;
    }
    uint32_t index = table[2 + hash % table[0]];
    while (index && !is_export(object, index, name))
        index = table[2 + table[0] + index];
    return index;
}

void *definition(const struct object *object, const char *name) {
    uint32_t index = 0;
    if (object->gnu_hash && object->gnu_hash[0])
        index = gnu_index(object, name);
    else if (object->hash && object->hash[0])
        index = system_v_index(object, name);
    return index ? object->base + object->symbols[index].st_value : NULL;
}

static uint32_t symbol_count(const struct object *object) {
    const uint32_t *table = object->gnu_hash;
    if (!table)
        return object->hash ? object->hash[1] : 0;
    uint32_t last = 0;
    for (uint32_t at = 0; at < table[0]; at++) {
        if (gnu_buckets(table)[at] > last)
            last = gnu_buckets(table)[at];
    }
    while (last && !ends_chain(table, last))
        last++;
    return last + 1;
}

const char *function_at(const struct object *object, const void *address) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)object->base;
    for (uint32_t index = symbol_count(object); index-- > 1;) {
        const ElfW(Sym) *symbol = &object->symbols[index];
        if (symbol->st_shndx != SHN_UNDEF && offset - symbol->st_value < symbol->st_size)
            return object->strings + symbol->st_name;
    }
    return "";
}

bool next_import(const struct object *object, struct import *import) {
    if (sizeof(void *) != 8) /* such machines have other tables */
        return false;
    int table = import->relocation && !import->is_in_plt ? DATA_TABLE : PLT_TABLE;
    size_t at = import->relocation ? import->relocation - object->relocations[table] + 1 : 0;
    for (; table < TABLES; table++, at = 0) {
        for (; at < object->relocation_count[table]; at++) {
            const ElfW(Rela) *relocation = &object->relocations[table][at];
            size_t index = ELF64_R_SYM((uint64_t)relocation->r_info);
            if (!index)
                continue;
            import->name = object->strings + object->symbols[index].st_name;
            import->slot = (void **)(object->base + relocation->r_offset);
            import->relocation = relocation;
            import->is_in_plt = table == PLT_TABLE;
            return true;
        }
    }
    return false;
}

#ifdef __x86_64__
static void note_uses_in(const struct object *object, const ElfW(Phdr) * segment,
                         struct import *imports, int count) {
    enum { INDIRECT = 0xff, CALL = 0x15, JUMP = 0x25, ADDRESSING = 0xc7, RELATIVE = 0x05 };
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    for (int at = 0; at < count; at++) {
        uintptr_t offset = imports[at].relocation->r_offset;
        if (ELF64_R_TYPE(imports[at].relocation->r_info) != R_X86_64_GLOB_DAT)
            continue;
        lowest = MIN(lowest, offset);
        highest = MAX(highest, offset);
    }
    const unsigned char *code = (const void *)(object->base + segment->p_vaddr);
    for (size_t byte = 0; highest && byte + 6 <= segment->p_filesz; byte++) {
        int32_t distance;
        memcpy(&distance, &code[byte + 2], sizeof distance);
        uintptr_t offset = segment->p_vaddr + byte + 6 + distance;
        unsigned operand = code[byte + 1];
        if (offset - lowest > highest - lowest || (operand & (unsigned)ADDRESSING) != RELATIVE)
            continue;
        bool is_jump = code[byte] == INDIRECT && (operand == CALL || operand == JUMP);
        for (struct import *each = imports; each < imports + count; each++) {
            const ElfW(Rela) *relocation = each->relocation;
            if (relocation->r_offset == offset &&
                ELF64_R_TYPE(relocation->r_info) == R_X86_64_GLOB_DAT)
                each->uses |= (unsigned)(is_jump ? CALLED : READ);
        }
    }
}
#endif

/* With -fno-plt, calls go through the same slot that gives the function's address. So this looks
 * at every instruction that names a slot. Bytes that only look like one err on the safe side. */
void note_uses(const struct object *object, struct import *imports, int count) {
    for (int at = 0; at < count; at++)
        imports[at].uses = imports[at].is_in_plt ? CALLED : 0;
    for (int at = 0; at < object->segment_count; at++) {
#ifdef __x86_64__
        const ElfW(Phdr) *segment = &object->segments[at];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && segment->p_flags & PF_R)
            note_uses_in(object, segment, imports, count);
#endif
    }
}

bool write_slot(const struct object *object, void **slot, void *value) {
    const ElfW(Phdr) *segment = segment_at(object, (void *)slot, PT_LOAD);
    if (!segment || !(segment->p_flags & PF_W))
        return false;
    /* The loader protects a page after relocating it if RELRO covers the page's last byte. */
    size_t size = sysconf(_SC_PAGESIZE);
    char *page = (char *)slot - (uintptr_t)slot % size;
    bool is_protected = segment_at(object, page + size - 1, PT_GNU_RELRO);
    if (is_protected && mprotect(page, size, PROT_READ | PROT_WRITE))
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (is_protected)
        mprotect(page, size, PROT_READ);
    return true;
}
