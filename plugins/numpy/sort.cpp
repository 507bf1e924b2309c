// A radix sort for `numpy.sort`. With two or four lanes, no sort that compares comes near it.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "vectors.h"

namespace {

/// The sandbox looks at its clock once a turn, which costs as much as a short loop's own work.
#define SEVERAL_VECTORS_A_TURN _Pragma("clang loop interleave_count(4)")

/// Below this, NumPy's own sort is as quick.
constexpr long FEWEST = 256;
constexpr int PASSES = 3, MOST_DIGIT_BITS = 11;

template <typename Key> constexpr int BITS = 8 * sizeof(Key);
template <typename Key> constexpr Key SIGN = Key(1) << (BITS<Key> - 1);

template <typename Key> INLINE void insertion_sort(Key *keys, long count) {
    for (long next = 1; next < count; next++) {
        Key key = keys[next];
        long at = next;
        for (; at > 0 && keys[at - 1] > key; at--) keys[at] = keys[at - 1];
        keys[at] = key;
    }
}

/// Sorts by the highest three digits in which keys differ, and then each run of keys that those do
/// not tell apart. Few keys of 64 bits need more, which saves half the passes.
template <typename Key> void radix_sort(Key *keys, Key *spare, long count) {
    Key differing = 0, first = keys[0];
    SEVERAL_VECTORS_A_TURN for (long at = 0; at < count; at++) differing |= keys[at] ^ first;
    if (!differing) {
        return;
    }
    int width = 64 - __builtin_clzll(differing), digit = count < 1 << 12 ? 8 : MOST_DIGIT_BITS;
    int ignored = width > PASSES * digit ? width - PASSES * digit : 0;
    uint32_t mask = (1 << digit) - 1, places[PASSES][1 << MOST_DIGIT_BITS];
    for (auto &pass : places) memset(pass, 0, sizeof(uint32_t) << digit);
    _Pragma("clang loop unroll_count(4)")
    for (long at = 0; at < count; at++) {
        Key high = keys[at] >> ignored;
        UNROLLED for (int pass = 0; pass < PASSES; pass++) places[pass][uint32_t(high >> pass * digit) & mask]++;
    }

    Key *from = keys, *to = spare;
    for (int pass = 0, shift = ignored; shift < width; pass++, shift += digit) {
        uint32_t *place = places[pass];
        for (uint32_t value = 0, total = 0; value <= mask; value++) {
            total += place[value];
            place[value] = total - place[value];
        }
        _Pragma("clang loop unroll_count(8)")
        for (long at = 0; at < count; at++) {
            Key key = from[at];
            to[place[uint32_t(key >> shift) & mask]++] = key;
        }
        Key *written = to;
        to = from, from = written;
    }
    if (from != keys) {
        memcpy(keys, from, count * sizeof(Key));
    }

    for (long at = 1; ignored && at < count; at++) {
        if (keys[at - 1] <= keys[at]) {
            continue;
        }
        long start = at - 1;
        Key high = keys[at] >> ignored;
        while (start > 0 && keys[start - 1] >> ignored == high) start--;
        while (at < count && keys[at] >> ignored == high) at++;
        if (at - start <= 48) {
            insertion_sort(keys + start, at - start);
        } else {
            radix_sort(keys + start, spare, at - start);
        }
    }
}

/// Moves the NaNs to the end, where NumPy has them, and returns the number of other values.
template <typename Key> long set_nans_aside(Key *bits, long count) {
    constexpr Key infinity = sizeof(Key) == 4 ? 0x7f800000 : 0x7ff0000000000000;
    Key overflowed = 0;
    SEVERAL_VECTORS_A_TURN for (long at = 0; at < count; at++) overflowed |= infinity - (bits[at] & ~SIGN<Key>);
    for (long at = count - 1; overflowed & SIGN<Key> && at >= 0; at--) {
        if (Key value = bits[at]; (value & ~SIGN<Key>) > infinity) {
            bits[at] = bits[--count];
            bits[count] = value;
        }
    }
    return count;
}

template <typename Key> bool sort(Key *keys, long count, bool is_float) {
    Key *spare = (Key *)malloc(count * sizeof(Key));
    if (!spare) {
        return false;
    }
    count = is_float ? set_nans_aside(keys, count) : count;
    // The bits of a number are in order once its sign is flipped, and a negative float's others too.
    Key others = is_float ? ~SIGN<Key> : 0;
    auto if_negative = [others](Key bits) { return -(bits >> (BITS<Key> - 1)) & others; };
    SEVERAL_VECTORS_A_TURN for (long at = 0; at < count; at++) keys[at] ^= SIGN<Key> | if_negative(keys[at]);
    radix_sort(keys, spare, count);
    SEVERAL_VECTORS_A_TURN for (long at = 0; at < count; at++) keys[at] ^= SIGN<Key> | if_negative(~keys[at]);
    free(spare);
    return true;
}

}  // namespace

int callbox_sort(long size, int is_float, void *start, long count) {
    return count >= FEWEST && (size == 4 ? sort((uint32_t *)start, count, is_float)
                                         : sort((uint64_t *)start, count, is_float));
}
