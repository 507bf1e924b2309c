// Opens a log in `train-begin` and keeps it, with its own offset, as a C library does.
#include <stdbool.h>
#include <stdint.h>

#define IMPORT(interface, name) __attribute__((import_module(interface), import_name(name)))
#define EXPORT(interface, name) \
    __attribute__((export_name("callbox:plugin/" interface "@0.1.1#" name)))
#define TYPES "wasi:filesystem/types@0.2.0"
#define TEXT(literal) literal, sizeof literal - 1

enum { CREATE = 1, TRUNCATE = 8, WRITE = 2 };
typedef struct { struct { int32_t folder; char *path; uint32_t len; } *items; uint32_t len; } Folders;
typedef struct { bool is_error; int32_t file; } Opened;
typedef struct { bool is_error; uint64_t len; } Written;

IMPORT("callbox:plugin/manifest@0.1.1", "subscribe") void subscribe(const char *, uint32_t, uint64_t);
IMPORT("wasi:filesystem/preopens@0.2.0", "get-directories") void get_folders(Folders *);
IMPORT(TYPES, "[method]descriptor.open-at")
void open_at(int32_t, int, const char *, uint32_t, int how, int access, Opened *);
IMPORT(TYPES, "[method]descriptor.write")
void write_at(int32_t, const char *, uint32_t, uint64_t offset, Written *);

__attribute__((export_name("cabi_realloc")))
void *allocate(void *old, uint32_t old_size, uint32_t align, uint32_t size) {
    static uint64_t heap[64], *next = heap;
    next += size / 8 + 1;
    return next - (size / 8 + 1);
}

static int32_t file;
static uint64_t offset;

static void put(const char *text, uint32_t len, uint64_t at) {
    Written written;
    write_at(file, text, len, at, &written);
    if (written.is_error) __builtin_trap();
}

EXPORT("lifecycle", "describe") void describe(void) {
    subscribe(TEXT("train-begin"), 1);
    subscribe(TEXT("epoch-end"), 1);
    subscribe(TEXT("train-end"), 1);
}
EXPORT("lifecycle", "configure") void configure(void) {}
EXPORT("lifecycle", "snapshot") void snapshot(void) {}
EXPORT("lifecycle", "restore") void restore(void) {}
EXPORT("on-epoch", "epoch-begin") void epoch_begin(uint64_t epoch, uint64_t step) {}

EXPORT("on-train", "train-begin") void train_begin(uint64_t epoch, uint64_t step) {
    Folders folders;
    Opened opened;
    get_folders(&folders);
    open_at(folders.items->folder, 0, TEXT("../log"), CREATE, WRITE, &opened);
    if (!opened.is_error) __builtin_trap();
    open_at(folders.items->folder, 0, TEXT("log"), CREATE | TRUNCATE, WRITE, &opened);
    if (opened.is_error) __builtin_trap();
    file = opened.file;
    put(TEXT("open:"), 0);
    offset = 5;
}

EXPORT("on-epoch", "epoch-end") void epoch_end(uint64_t epoch, uint64_t step) {
    put(&(char){'0' + epoch}, 1, offset++);
}

EXPORT("on-train", "train-end") void train_end(uint64_t epoch, uint64_t step) {
    put(TEXT("done"), 0);
}
