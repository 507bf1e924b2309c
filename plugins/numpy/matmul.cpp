// The product of two matrices, a tile at a time.
//
// Each sum takes its terms in order, so the result has the same bits as NumPy's plain loop gives.
#include <stdlib.h>

#include "vectors.h"

namespace {

/// A tile's sums and the operands of one step fit in the 16 vector registers of an x86 processor.
constexpr int ROWS = 4, VECTORS = 2;
template <typename Real> constexpr int COLUMNS = VECTORS * LANES<Real>;
/// A panel of the right matrix stays in the first cache, and a block of the left one in the second.
constexpr long DEPTH = 256, BLOCK_ROWS = 128;

template <typename Real> struct Matrix {
    callbox_matrix layout;

    INLINE Real &at(long row, long column) const {
        return *(Real *)(layout.data + row * layout.row_step + column * layout.column_step);
    }

    INLINE Matrix from(long row, long column) const {
        return {{(char *)&at(row, column), layout.row_step, layout.column_step}};
    }

    INLINE Matrix transposed() const { return {{layout.data, layout.column_step, layout.row_step}}; }
};

/// Copies up to `WIDTH` columns, so that a tile reads them in order. Missing ones are zeros.
template <int WIDTH, typename Real> void pack(Matrix<Real> from, long depth, long width, Real *to) {
    for (long k = 0; k < depth; k++) {
        UNROLLED for (int at = 0; at < WIDTH; at++) *to++ = at < width ? from.at(k, at) : 0;
    }
}

template <typename Real> using Tile = Real[ROWS][COLUMNS<Real>];

template <typename Real>
__attribute__((noinline)) void add_products(const Real *left, const Real *right, long depth, Tile<Real> tile) {
    Vector<Real> sums[ROWS][VECTORS];
    __builtin_memcpy(sums, tile, sizeof sums);
    _Pragma("clang loop unroll(disable)")
    for (const Real *end = left + depth * ROWS; left != end; left += ROWS, right += COLUMNS<Real>) {
        UNROLLED for (int row = 0; row < ROWS; row++) {
            UNROLLED for (int at = 0; at < VECTORS; at++) {
                sums[row][at] += left[row] * load(right + at * LANES<Real>);
            }
        }
    }
    __builtin_memcpy(tile, sums, sizeof sums);
}

/// The sizes of a part of a product.
struct Sizes {
    long rows, depth, columns;
};

/// `left` is packed. The sums go on from what `out` holds, unless these are their first terms.
template <typename Real>
void multiply_block(const Real *left, Matrix<Real> right, Matrix<Real> out, Sizes sizes, bool is_first) {
    alignas(16) Real panel[DEPTH * COLUMNS<Real>];
    for (long column = 0; column < sizes.columns; column += COLUMNS<Real>) {
        long width = min(COLUMNS<Real>, sizes.columns - column);
        pack<COLUMNS<Real>>(right.from(0, column), sizes.depth, width, panel);
        for (long row = 0; row < sizes.rows; row += ROWS) {
            Matrix<Real> corner = out.from(row, column);
            long height = min(ROWS, sizes.rows - row);
            alignas(16) Tile<Real> tile = {};
            for (long i = 0; i < height && !is_first; i++) {
                for (long j = 0; j < width; j++) tile[i][j] = corner.at(i, j);
            }
            add_products<Real>(left + row * sizes.depth, panel, sizes.depth, tile);
            for (long i = 0; i < height; i++) {
                for (long j = 0; j < width; j++) corner.at(i, j) = tile[i][j];
            }
        }
    }
}

template <typename Real> bool multiply(Matrix<Real> left, Matrix<Real> right, Matrix<Real> out, Sizes sizes) {
    Real *block = (Real *)malloc(BLOCK_ROWS * DEPTH * sizeof(Real));
    if (!block) {
        return false;
    }
    for (long k = 0; k < sizes.depth; k += DEPTH) {
        for (long top = 0; top < sizes.rows; top += BLOCK_ROWS) {
            Sizes part = {min(BLOCK_ROWS, sizes.rows - top), min(DEPTH, sizes.depth - k), sizes.columns};
            for (long row = 0; row < part.rows; row += ROWS) {
                Matrix<Real> strip = left.from(top + row, k).transposed();
                pack<ROWS>(strip, part.depth, part.rows - row, block + row * part.depth);
            }
            multiply_block(block, right.from(k, 0), out.from(top, 0), part, k == 0);
        }
    }
    free(block);
    return true;
}

}  // namespace

int callbox_matmul(long size, callbox_matrix left, callbox_matrix right, callbox_matrix out,
                   long rows, long depth, long columns) {
    if (depth < 4 || (long long)rows * columns < 32) {
        return false;
    }
    Sizes sizes = {rows, depth, columns};
    return size == sizeof(float) ? multiply<float>({left}, {right}, {out}, sizes)
                                 : multiply<double>({left}, {right}, {out}, sizes);
}
