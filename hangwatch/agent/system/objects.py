"""Follows references between the objects of another CPython process, by reading its memory.

An object is its address, and 0 is none. The process runs on meanwhile, so any read may give
nonsense. Every count is therefore bounded, and what cannot be read is 0 or empty.

The offsets are those of 64-bit builds with the GIL. See Include/cpython in Python's source.
"""

import os
import struct
from collections.abc import Iterator
from functools import cache, lru_cache

VERSIONS = range(8, 15)  # the minor versions of Python 3 whose layouts these are

_MOST_ITEMS = 1 << 15
_REMOVED = (1 << 64) - 1  # the hash in a set's slot whose member has gone
_MOST_FIELDS = 512
_MOST_BASES = 32
_DEQUE_BLOCK = 64  # items, between the links to the blocks on either side
_LONGEST_NAME = 512
_ASCII = 1 << 6  # in a string's state
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}  # by the bytes in each character
# In a type.
_NAME, _BASIC_SIZE, _AS_BUFFER, _FLAGS = 24, 32, 160, 168
_MEMBERS, _BASE, _DICT, _DICT_OFFSET = 240, 256, 264, 288
_INLINE_VALUES, _MANAGED_DICT, _IS_CLASS = 1 << 2, 1 << 4, 1 << 31
_MEMBER = struct.Struct("Qi4xq16x")  # name, kind and offset
_OBJECT_MEMBERS = (6, 16)  # T_OBJECT and T_OBJECT_EX


class Objects:
    def __init__(self, pid: int, version: int) -> None:
        """Raises OSError if the process's memory is closed to us."""
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        self.version = version
        self._dicts: dict[int, dict[str, int]] = {}
        self._members: dict[int, dict[str, int]] = {}
        self._names: dict[int, tuple[str, ...]] = {}
        self._free_names: dict[int, list[str]] = {}
        self._key = cache(self.text)  # instances have the same few
        # Most objects are asked several questions in a row.
        self.class_names = lru_cache(maxsize=32)(self._read_class_names)
        self._attribute = cache(self._read_attribute)

    def close(self) -> None:
        os.close(self._memory)
        # The caches refer back to it, so it would keep all that it has read until a collection.
        self._dicts.clear()
        self._attribute.cache_clear()

    def read(self, address: int, length: int) -> bytes:
        try:
            return os.pread(self._memory, length, address)
        except (OSError, OverflowError):
            return b""

    def words(self, address: int, count: int, most: int = _MOST_ITEMS) -> list[int]:
        data = self.read(address, 8 * max(0, min(count, most)))
        return list(struct.unpack_from(f"{len(data) // 8}Q", data))

    def word(self, address: int, length: int = 8) -> int:
        if not address >> 12:  # a field of no object
            return 0
        return int.from_bytes(self.read(address, length), "little")

    def _c_string(self, address: int) -> str:
        return self.read(address, _LONGEST_NAME).partition(b"\0")[0].decode(errors="replace")

    def _classes(self, cls: int) -> Iterator[int]:
        for _ in range(_MOST_BASES):
            if cls:
                yield cls
                cls = self.word(cls + _BASE)

    def _read_class_names(self, obj: int) -> tuple[str, ...]:
        """Returns the names of its type and that type's bases. Those in C have their module's."""
        cls = self.word(obj + 8)
        if cls not in self._names:
            names = (self._c_string(self.word(each + _NAME)) for each in self._classes(cls))
            self._names[cls] = tuple(names) or ("",)
        return self._names[cls]

    def kind(self, obj: int) -> str:
        """Returns the name of its type, without a module."""
        return self.class_names(obj)[0].rpartition(".")[2]

    def is_a(self, obj: int, *names: str) -> bool:
        return any(name.rpartition(".")[2] in names for name in self.class_names(obj))

    def fields(self, obj: int) -> list[int]:
        """Returns the words of an object whose layout is not known. Only some are objects."""
        size = self.word(self.word(obj + 8) + _BASIC_SIZE)
        return self.words(obj + 16, min(size // 8 - 2, _MOST_FIELDS))

    def base_size(self, obj: int, name: str) -> int:
        """Returns the size of the part of it that a base class in C has laid out."""
        bases = dict(zip(self.class_names(obj), self._classes(self.word(obj + 8)), strict=False))
        return self.word(bases.get(name, 0) + _BASIC_SIZE)

    def data(self, obj: int, most: int) -> bytes:
        """Returns the start of a `bytes`."""
        if self.kind(obj) != "bytes":
            return b""
        return self.read(obj + 32, min(self.word(obj + 16), most))

    def text(self, obj: int) -> str:
        """Returns a short string, such as a name; "" for any other object."""
        if self.kind(obj) != "str":
            return ""
        state, start = self.word(obj + 32, 1), obj + 48
        if self.version >= 12:
            start = obj + 40
        if state & _ASCII:
            return self._c_string(start)
        width = state >> 2 & 7
        start += 16 + 8 * (self.version < 12)
        data = self.read(start, width * min(self.word(obj + 16), _LONGEST_NAME))
        return data.decode(_ENCODINGS.get(width, "ascii"), errors="replace")

    def number(self, obj: int) -> int | None:
        """Returns an integer from 0 to 2**90; None for any other object."""
        if self.kind(obj) not in ("int", "bool"):
            return None
        digits = self.word(obj + 16)
        if self.version >= 12:
            if digits & 2:  # negative
                return None
            digits >>= 3
        if digits > 3:
            return None
        return sum(self.word(obj + 24 + 4 * at, 4) << 30 * at for at in range(digits))

    def content(self, obj: int) -> int:
        """Returns what a closure's cell holds, or else the object itself."""
        if self.kind(obj) == "cell":
            return self.word(obj + 16)
        return obj

    def owner(self, lock: int) -> int | None:
        """Returns Python's id of the thread that has an RLock; None for any other object."""
        if not self.is_a(lock, "RLock"):
            return None
        return self.word(lock + 24) or None

    def semaphore(self, lock: int) -> int:
        """Returns the address of the shared memory behind one of multiprocessing's locks."""
        if not self.is_a(lock, "SemLock"):
            return 0
        return self.word(lock + 16)

    def code_of(self, function: int) -> int:
        if self.kind(function) != "function":
            return 0
        if self.version >= 10:
            return self.word(function + 48)
        return self.word(function + 16)

    def closure(self, function: int) -> dict[str, int]:
        """Returns the variables that a function shares with the one that made it."""
        code = self.code_of(function)
        cells = self.items(self.attribute(function, "__closure__"))
        if not code or not cells:
            return {}
        if code not in self._free_names:
            names = self.attribute(code, "co_freevars")
            if self.version >= 11:  # they are the last of co_localsplusnames, which has no member
                file_at = self._members_of(self.word(code + 8)).get("co_filename", 0)
                names = self.word(code + file_at - 16)
            self._free_names[code] = list(map(self.text, self.items(names)[-len(cells) :]))
        return dict(zip(self._free_names[code], map(self.content, cells), strict=False))

    def items(self, obj: int, most: int = _MOST_ITEMS) -> list[int]:
        """Returns the members of a list, tuple, set, deque or SimpleQueue."""
        if self.is_a(obj, "list"):
            return self.words(self.word(obj + 24), self.word(obj + 16), most)
        if self.is_a(obj, "tuple"):
            start = obj + 24
            if self.version >= 14:
                start += 8  # its hash
            return self.words(start, self.word(obj + 16), most)
        if self.is_a(obj, "set", "frozenset"):
            table = self.words(self.word(obj + 40), 2 * (self.word(obj + 32) + 1), most)
            slots = zip(table[::2], table[1::2], strict=False)
            return [key for key, hashed in slots if key and hashed != _REMOVED]
        if self.is_a(obj, "deque"):
            return self._deque_items(obj)
        if not self.is_a(obj, "SimpleQueue"):
            return []
        if self.version < 13:
            return self.items(self.word(obj + 32))[self.word(obj + 40) :]
        first, ring = self.word(obj + 32), self.words(self.word(obj + 40), self.word(obj + 48))
        return (ring[first:] + ring[:first])[: self.word(obj + 56)]

    def _deque_items(self, deque: int) -> list[int]:
        count, block = min(self.word(deque + 16), _MOST_ITEMS), self.word(deque + 24)
        first = self.word(deque + 40) % _DEQUE_BLOCK
        found: list[int] = []
        while len(found) < first + count and (words := self.words(block + 8, _DEQUE_BLOCK + 1)):
            found += words[:-1] or [0]
            block = words[-1]
        return found[first : first + count]

    def entries(self, obj: int) -> list[tuple[int, int]]:
        """Returns a dictionary's keys with their values."""
        if not self.is_a(obj, "dict"):
            return []
        return self._entries(self.word(obj + 32), self.word(obj + 40))

    def _entries(self, table: int, values: int) -> list[tuple[int, int]]:
        """`values` is where they are kept if the table of keys is shared between instances."""
        if self.version >= 11:
            count, start = self.word(table + 24), table + 32 + (1 << self.word(table + 9, 1))
            width = 3 - bool(self.word(table + 10, 1))  # strings carry their own hash
        else:
            count, slots, width = self.word(table + 32), self.word(table + 8), 3
            start = table + 40 + slots * (1 << (slots > 0xFF) + (slots > 0xFFFF))
        words = self.words(start, count * width)
        found = words[width - 1 :: width]
        if values and self.version >= 13:
            found = self.words(values + 8, min(count, self.word(values, 1)))
        elif values:
            found = self.words(values, count)
        pairs = zip(words[width - 2 :: width], found, strict=False)
        return [(key, value) for key, value in pairs if key and value]

    def by_name(self, obj: int) -> dict[str, int]:
        """Returns the entries of a dictionary whose keys are names."""
        if obj not in self._dicts:
            self._dicts[obj] = {self._key(key): value for key, value in self.entries(obj)}
        return self._dicts[obj]

    def attribute(self, obj: int, *path: str) -> int:
        """Returns `obj.a.b`, where that takes no code to work out, as a property would."""
        for name in path:
            obj = obj and self._attribute(obj, name)
        return obj

    def _read_attribute(self, obj: int, name: str) -> int:
        if found := self.own_attributes(obj).get(name):
            return found
        for cls in self._classes(self.word(obj + 8)):
            if offset := self._members_of(cls).get(name):
                return self.word(obj + offset)
            if found := self.by_name(self.word(cls + _DICT)).get(name):
                return found
        return 0

    def is_object(self, address: int) -> bool:
        return bool(self.word(self.word(self.word(address + 8) + 8) + _FLAGS) & _IS_CLASS)

    def referents(self, obj: int) -> list[int]:
        """Returns its attributes, and all else in it that may be an object, as Cython's fields."""
        pointers = [word for word in self.fields(obj) if word >> 16 and not word % 8]
        return [*self.own_attributes(obj).values(), *pointers]

    def own_attributes(self, obj: int) -> dict[str, int]:
        cls = self.word(obj + 8)
        flags = self.word(cls + _FLAGS)
        if self.version < 11 or not flags & _MANAGED_DICT:
            if offset := self.word(cls + _DICT_OFFSET):
                return self.by_name(self.word(obj + offset))
            return {}
        # An instance has only values, until somebody asks for its `__dict__`.
        own = self.word(obj - 24)
        if own and not own & 1:
            return self.by_name(own)
        values = 0
        if self.version == 11:
            values = self.word(obj - 32)
        elif self.version == 12 and own:
            values = own + 1
        elif self.version >= 13 and flags & _INLINE_VALUES:
            values = obj + self.word(cls + _BASIC_SIZE)
        if not values:
            return {}
        shared_keys = self.word(self.word(cls + _AS_BUFFER) + 40)
        return {self._key(key): value for key, value in self._entries(shared_keys, values)}

    def _members_of(self, cls: int) -> dict[str, int]:
        """Returns the offsets of a class's `__slots__`, or of the fields of one written in C."""
        if cls not in self._members:
            found = self._members[cls] = {}
            table = self.read(self.word(cls + _MEMBERS), 64 * _MEMBER.size)
            whole = table[: len(table) // _MEMBER.size * _MEMBER.size]
            for name, kind, offset in _MEMBER.iter_unpack(whole):
                if not name:
                    break
                if kind in _OBJECT_MEMBERS:
                    found[self._c_string(name)] = offset
        return self._members[cls]
