// `numpy.exp` on whole vectors, within one unit in the last place.
#include <math.h>
#include <stdint.h>

#include "vectors.h"

namespace {

template <typename Real> struct Format;

template <> struct Format<float> {
    using Bits = int32_t;
    static constexpr int fraction_bits = 23, degree = 7;
    /// Up to this, the result and the power of two that scales it are both normal.
    static constexpr float largest = 87;
    /// The first part of ln 2 has so few bits that its multiples are exact.
    static constexpr float ln2_high = 0x1.62e4p-1f, ln2_low = 0x1.7f7d1cp-20f;
    static float slowly(float x) { return expf(x); }
};

template <> struct Format<double> {
    using Bits = int64_t;
    static constexpr int fraction_bits = 52, degree = 13;
    static constexpr double largest = 708;
    static constexpr double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
    static double slowly(double x) { return exp(x); }
};

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }

/// Taylor's series from its term of degree `first` on, over r^first. Taking two terms at a time
/// halves the chain of operations that wait for one another.
template <typename Real, int first> INLINE Vector<Real> series(Vector<Real> r, Vector<Real> square) {
    constexpr Real even = 1 / factorial(first), odd = 1 / factorial(first + 1);
    if constexpr (first + 1 >= Format<Real>::degree) {
        return even + odd * r;
    } else {
        return even + odd * r + square * series<Real, first + 2>(r, square);
    }
}

/// Splits x into k ln 2 + r, so that the result is 2^k e^r with a small r.
template <typename Real> INLINE Vector<Real> exp_in_range(Vector<Real> x) {
    using F = Format<Real>;
    using Bits = Vector<typename F::Bits>;
    // Adding this rounds to a whole number, and leaves that in the lowest bits.
    constexpr Real rounder = Real(3LL << (F::fraction_bits - 1));
    Vector<Real> shifted = x * Real(M_LOG2E) + rounder, k = shifted - rounder;
    Vector<Real> high = x - k * F::ln2_high, low = k * F::ln2_low, r = high - low, square = r * r;
    Vector<Real> power = Real(1) + (high + (square * series<Real, 2>(r, square) - low));
    return (Vector<Real>)((Bits)power + ((Bits)shifted << F::fraction_bits));
}

/// Each turn of a loop checks the plugin's deadline, so a turn takes several vectors.
constexpr int VECTORS = 4;

template <typename Real> INLINE void exp_of_block(const Real *in, Real *out) {
    constexpr Real largest = Format<Real>::largest;
    Vector<Real> x[VECTORS];
    auto is_in_range = ~Vector<typename Format<Real>::Bits>{};
    UNROLLED for (int at = 0; at < VECTORS; at++) {
        x[at] = load(in + at * LANES<Real>);
        is_in_range &= (Vector<typename Format<Real>::Bits>)(__builtin_elementwise_abs(x[at]) <= largest);
    }
    UNROLLED for (int at = 0; at < VECTORS; at++) {
        store(out + at * LANES<Real>, exp_in_range<Real>(x[at]));
    }
    if (__builtin_wasm_all_true_i32x4((Vector<int32_t>)is_in_range)) {
        return;
    }
    UNROLLED for (int at = 0; at < VECTORS * LANES<Real>; at++) {
        Real value = x[at / LANES<Real>][at % LANES<Real>];
        if (!(value >= -largest && value <= largest)) {
            out[at] = Format<Real>::slowly(value);
        }
    }
}

/// Every element goes through the same code, so its result does not depend on where it is.
template <typename Real> void exp_of(char *in, long in_step, char *out, long out_step, long count) {
    constexpr long size = sizeof(Real), block = VECTORS * LANES<Real>;
    long done = 0;
    if (in_step == size && out_step == size) {
        for (; done + block <= count; done += block) {
            exp_of_block((Real *)in + done, (Real *)out + done);
        }
    }
    for (; done < count; done += block) {
        Real gathered[block] = {};
        long taken = min(block, count - done);
        for (long at = 0; at < taken; at++) gathered[at] = *(Real *)(in + (done + at) * in_step);
        exp_of_block(gathered, gathered);
        for (long at = 0; at < taken; at++) *(Real *)(out + (done + at) * out_step) = gathered[at];
    }
}

}  // namespace

void callbox_exp(long size, char *in, long in_step, char *out, long out_step, long count) {
    (size == sizeof(float) ? exp_of<float> : exp_of<double>)(in, in_step, out, out_step, count);
}
