// WebAssembly's vectors of 16 bytes.
#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")

template <typename T> using Vector __attribute__((vector_size(16))) = T;

template <typename T> constexpr int LANES = 16 / sizeof(T);

template <typename T> INLINE Vector<T> load(const T *from) {
    Vector<T> vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
}

template <typename T> INLINE void store(T *to, Vector<T> vector) {
    __builtin_memcpy(to, &vector, sizeof vector);
}

INLINE long min(long a, long b) { return a < b ? a : b; }
