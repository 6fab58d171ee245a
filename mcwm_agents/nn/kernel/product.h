/* Float32 matrix products with AVX2. Every matrix is row-major.
 *
 * Each output is one chain of fused multiply-adds in the order of its terms. So the dense and the sparse
 * routine give the same numbers, on any number of threads. */

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define ALIGNED __attribute__((aligned(64)))
#define UNROLLED _Pragma("GCC unroll 8")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum {
    /* Twelve of the 16 registers hold a tile of the result. A panel of the right operand fits the L1 cache. */
    TILE_ROWS = 6, DENSE_COLUMNS = 16, DENSE_TERMS = 256,
    /* Eight registers hold part of one row. A 64-bit mask says which of its terms are not zero. */
    SPARSE_COLUMNS = 64, SPARSE_TERMS = 64,
    /* Above this share of non-zeros, the dense routine is the faster. */
    SPARSE_PERCENT = 70,
    /* Smaller products are not worth waking other threads for. */
    PARALLEL_TERMS = 1 << 21,
};

/* out[m, n] = start + left[m, k] @ right[k, n]. The rows of `start` lie `start_stride` apart: 0 for a bias. */
typedef struct {
    int64_t m, k, n;
    const float *left, *right, *start;
    int64_t start_stride;
    float *out;
} Product;

/* The first `count` of eight lanes. */
INLINE __m256i lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)MIN(count, 8)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE __m256 load_some(const float *from, int64_t count) {
    return count >= 8 ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, lanes(count));
}

INLINE void store_some(float *to, int64_t count, __m256 values) {
    if (count >= 8) _mm256_storeu_ps(to, values);
    else _mm256_maskstore_ps(to, lanes(count), values);
}

/* What a sum goes on from: `start` before its first term, and later what has been stored. */
INLINE __m256 sum_so_far(const Product *p, int64_t row, int64_t column, int64_t term, int64_t count) {
    if (term > 0) return load_some(p->out + row * p->n + column, count);
    return p->start ? load_some(p->start + row * p->start_stride + column, count) : _mm256_setzero_ps();
}

/* Copies a block of the right operand, since rows 1 KB apart would evict each other from the cache. */
INLINE void pack(const Product *p, int64_t term, int64_t terms, int64_t column, int vectors, __m256 *panel) {
    for (int64_t t = 0; t < terms; t++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            const float *from = p->right + (term + t) * p->n + column + 8 * v;
            if (v % 2 == 0) __builtin_prefetch(from + 16 * p->n);
            *panel++ = load_some(from, p->n - column - 8 * v);
        }
}

INLINE void dense_tile(
    const Product *p, int64_t row, int rows, int64_t column, int vectors, int64_t term, int64_t terms,
    const __m256 *panel
) {
    __m256 sums[TILE_ROWS][2];
    const int64_t k = p->k, n = p->n;
    const float *left = p->left + row * k + term;
    float *out = p->out + row * n + column;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            __builtin_prefetch(out + r * n + 8 * v, 1);
            sums[r][v] = sum_so_far(p, row + r, column + 8 * v, term, n - column - 8 * v);
        }
    _Pragma("GCC unroll 4") for (int64_t t = 0; t < terms; t++)
        UNROLLED for (int r = 0; r < rows; r++) {
            __m256 factor = _mm256_set1_ps(left[r * k + t]);
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = _mm256_fmadd_ps(factor, panel[t * vectors + v], sums[r][v]);
        }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) store_some(out + r * n + 8 * v, n - column - 8 * v, sums[r][v]);
}

INLINE void dense_columns(const Product *product, int64_t column, int vectors) {
    const Product p = *product;
    __m256 panel[DENSE_TERMS * 2] ALIGNED;
    for (int64_t term = 0; term < p.k; term += DENSE_TERMS) {
        int64_t terms = MIN(DENSE_TERMS, p.k - term), row = 0;
        pack(&p, term, terms, column, vectors, panel);
        for (; row + TILE_ROWS <= p.m; row += TILE_ROWS)
            dense_tile(&p, row, TILE_ROWS, column, vectors, term, terms, panel);
        for (; row + 4 <= p.m; row += 4) dense_tile(&p, row, 4, column, vectors, term, terms, panel);
        for (; row + 2 <= p.m; row += 2) dense_tile(&p, row, 2, column, vectors, term, terms, panel);
        if (row < p.m) dense_tile(&p, row, 1, column, vectors, term, terms, panel);
    }
}

static void dense_panel(const Product *p, int64_t column) {
    if (p->n - column > 8) dense_columns(p, column, 2);
    else dense_columns(p, column, 1);
}

/* Marks the non-zeros of the left operand, by block of terms and then by row, and returns their number. */
static int64_t mark_non_zeros(const Product *p, uint64_t *masks) {
    const int64_t m = p->m, k = p->k;
    int64_t count = 0;
    for (int64_t row = 0; row < m; row++)
        for (int64_t term = 0; term < k; term += SPARSE_TERMS) {
            uint64_t mask = 0;
            UNROLLED for (int t = 0; t < SPARSE_TERMS; t += 8) {
                if (term + t >= k) break;
                __m256 values = load_some(p->left + row * k + term + t, k - term - t);
                mask |= (uint64_t)_mm256_movemask_ps(_mm256_cmp_ps(values, _mm256_setzero_ps(), _CMP_NEQ_UQ)) << t;
            }
            masks[term / SPARSE_TERMS * m + row] = mask;
            count += __builtin_popcountll(mask);
        }
    return count;
}

static void sparse_panel(const Product *product, int64_t column, const uint64_t *masks) {
    const Product p = *product;
    __m256 panel[SPARSE_TERMS * 8] ALIGNED, sums[8];
    for (int64_t term = 0; term < p.k; term += SPARSE_TERMS) {
        pack(&p, term, MIN(SPARSE_TERMS, p.k - term), column, 8, panel);
        for (int64_t row = 0; row < p.m; row++) {
            const float *left = p.left + row * p.k + term;
            float *out = p.out + row * p.n + column;
            uint64_t mask = *masks++;
            UNROLLED for (int line = 0; line < 64; line += 16) {
                __builtin_prefetch(left + 2 * p.k + line);
                __builtin_prefetch(out + 2 * p.n + line, 1);
            }
            if (!mask && term > 0) continue;
            UNROLLED for (int v = 0; v < 8; v++) sums[v] = sum_so_far(&p, row, column + 8 * v, term, 8);
            for (; mask; mask &= mask - 1) {
                int64_t t = _tzcnt_u64(mask);
                __m256 factor = _mm256_set1_ps(left[t]);
                const __m256 *right = panel + 8 * t;
                UNROLLED for (int v = 0; v < 8; v++) sums[v] = _mm256_fmadd_ps(factor, right[v], sums[v]);
            }
            UNROLLED for (int v = 0; v < 8; v++) _mm256_storeu_ps(out + 8 * v, sums[v]);
        }
    }
}

/* With one column, each row is a dot product, summed in eight lanes. */
static void dot_rows(const Product *p) {
    for (int64_t row = 0; row < p->m; row++) {
        __m256 s = _mm256_setzero_ps();
        for (int64_t t = 0; t < p->k; t += 8)
            s = _mm256_fmadd_ps(load_some(p->left + row * p->k + t, p->k - t), load_some(p->right + t, p->k - t), s);
        float sum = ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
        p->out[row] = p->start ? p->start[row * p->start_stride] + sum : sum;
    }
}

/* `masks` is working space. It is given if the left operand may be mostly zeros, as it is after a ReLU. */
static void multiply(Product p, uint64_t *masks, int threads) {
    if (p.n == 1) {
        dot_rows(&p);
        return;
    }
    int sparse = masks && p.n >= SPARSE_COLUMNS && 100 * mark_non_zeros(&p, masks) <= SPARSE_PERCENT * p.m * p.k;
    int64_t wide = sparse ? p.n / SPARSE_COLUMNS : 0, rest = wide * SPARSE_COLUMNS;
    int64_t panels = wide + (p.n - rest + DENSE_COLUMNS - 1) / DENSE_COLUMNS;
#pragma omp parallel for num_threads(threads) if (threads > 1 && p.m * p.k * p.n >= PARALLEL_TERMS)
    for (int64_t panel = 0; panel < panels; panel++) {
        if (panel < wide) sparse_panel(&p, panel * SPARSE_COLUMNS, masks);
        else dense_panel(&p, rest + (panel - wide) * DENSE_COLUMNS);
    }
}

INLINE void transpose_block(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    UNROLLED for (int half = 0; half < 8; half += 4) {
        __m256 r[4];
        UNROLLED for (int i = 0; i < 4; i++)
            r[i] = _mm256_set_m128(
                _mm_loadu_ps(from + (i + 4) * from_stride + half), _mm_loadu_ps(from + i * from_stride + half));
        __m256 low0 = _mm256_unpacklo_ps(r[0], r[1]), high0 = _mm256_unpackhi_ps(r[0], r[1]);
        __m256 low1 = _mm256_unpacklo_ps(r[2], r[3]), high1 = _mm256_unpackhi_ps(r[2], r[3]);
        _mm256_storeu_ps(to + (half + 0) * to_stride, _mm256_shuffle_ps(low0, low1, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(low0, low1, 0xee));
        _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(high0, high1, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(high0, high1, 0xee));
    }
}

/* Returns the transpose of from[rows, columns], which is written to `to` unless it is a vector. */
static const float *transposed(const float *from, int64_t rows, int64_t columns, float *to) {
    if (rows == 1 || columns == 1) return from;
    int64_t whole_rows = rows & ~7, whole_columns = columns & ~7;
    /* Two blocks at a time fill whole cache lines of the result. */
    for (int64_t pair = 0; pair < whole_rows; pair += 16)
        for (int64_t column = 0; column < whole_columns; column += 8) {
            UNROLLED for (int line = 0; line < 8; line++)
                __builtin_prefetch(from + (pair + 16) * columns + 16 * (column + line), 0, 2);
            for (int64_t row = pair; row < MIN(pair + 16, whole_rows); row += 8)
                transpose_block(from + row * columns + column, columns, to + column * rows + row, rows);
        }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * rows + row] = from[row * columns + column];
    return to;
}
