// Stops training once the loss has risen three epochs in a row. Written straight against the WIT,
// so it spells out the canonical ABI: a string is an address and a length, and a result that does
// not fit in a register is written where the last argument points.
#include <stdbool.h>
#include <stdint.h>

#define IMPORT(interface, name) \
    __attribute__((import_module("callbox:plugin/" interface "@0.1.1"), import_name(name)))
#define EXPORT(interface, name) \
    __attribute__((export_name("callbox:plugin/" interface "@0.1.1#" name)))
#define TEXT(literal) literal, sizeof literal - 1

enum { INTEGER = 2, REAL = 4 };  // Cases of `types.part`.
typedef struct { uint8_t kind; union { int64_t integer; double real; }; } Part;
typedef struct { bool is_some; Part *parts; uint32_t len; } MaybeValue;
typedef struct { bool is_some; double value; } MaybeMetric;
typedef struct { bool is_error; struct { uint8_t kind; char *text; uint32_t len; } error; } Result;

IMPORT("manifest", "subscribe") void subscribe(const char *, uint32_t, uint64_t every);
IMPORT("metrics", "get") void get_metric(const char *, uint32_t, MaybeMetric *);
IMPORT("state", "put") void put_state(const char *, uint32_t, const Part *, uint32_t);
IMPORT("state", "get") void get_state(const char *, uint32_t, MaybeValue *);
IMPORT("stop", "request") void request_stop(const char *, uint32_t, Result *);
IMPORT("log", "fail") void fail(const char *, uint32_t);

// The host puts each result here. None is larger, or is needed after the next call.
__attribute__((export_name("cabi_realloc")))
void *allocate(void *old, uint32_t old_size, uint32_t align, uint32_t size) {
    static _Alignas(8) char buffer[1024];
    if (size > sizeof buffer) __builtin_trap();
    return buffer;
}

static double last = __builtin_inf();
static int64_t rises;

EXPORT("lifecycle", "describe") void describe(void) { subscribe(TEXT("epoch-end"), 1); }
EXPORT("lifecycle", "configure") void configure(void) {}

EXPORT("lifecycle", "snapshot") void snapshot(void) {
    put_state(TEXT("last"), &(Part){REAL, .real = last}, 1);
    put_state(TEXT("rises"), &(Part){INTEGER, .integer = rises}, 1);
}

EXPORT("lifecycle", "restore") void restore(void) {
    MaybeValue saved;
    get_state(TEXT("last"), &saved);
    if (saved.is_some) last = saved.parts->real;
    get_state(TEXT("rises"), &saved);
    if (saved.is_some) rises = saved.parts->integer;
}

EXPORT("on-epoch", "epoch-begin") void epoch_begin(uint64_t epoch, uint64_t step) {}

EXPORT("on-epoch", "epoch-end") void epoch_end(uint64_t epoch, uint64_t step) {
    MaybeMetric loss;
    get_metric(TEXT("val_loss"), &loss);
    if (!loss.is_some) return;
    rises = loss.value > last ? rises + 1 : 0;
    last = loss.value;
    if (rises < 3) return;
    Result result;
    request_stop(TEXT("the loss is diverging"), &result);
    if (result.is_error) fail(result.error.text, result.error.len);
}
