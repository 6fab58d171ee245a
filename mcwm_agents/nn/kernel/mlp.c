/* The forward and backward passes of a stacked MLP. `__init__.py` calls them, and `../mlp.py` is their reference. */

#include "product.h"

/* Raised with any change here, so that a build of an older source is not used. */
const int64_t version = 1;

enum { RELU, SILU };
/* Rows go through all the layers this many at a time, which keeps them in the cache. */
enum { CHUNK = 256 };

/* `sizes` has one more entry than there are layers. */
typedef struct {
    int64_t activation, members, layers, sizes[];
} Network;

static int64_t widest(const Network *net) {
    int64_t size = 0;
    for (int64_t i = 0; i <= net->layers; i++) size = net->sizes[i] > size ? net->sizes[i] : size;
    return (size + 15) & ~15;
}

/* The floats that a hidden layer keeps of each row: its outputs, and for SiLU their slopes. */
static int64_t kept(const Network *net, int64_t layer) {
    return net->sizes[layer + 1] * (net->activation == SILU ? 2 : 1);
}

int64_t tape_per_row(const Network *net) {
    int64_t size = 0;
    for (int64_t layer = 0; layer < net->layers - 1; layer++) size += kept(net, layer);
    return size;
}

typedef struct {
    uint64_t *masks;
    float *rows[2], *transpose;
} Scratch;

static int64_t mask_floats(const Network *net) { return 2 * (CHUNK + widest(net)) * (widest(net) / 16 + 16); }

int64_t scratch_floats(const Network *net) {
    int64_t width = widest(net), weights = 0;
    for (int64_t i = 0; i < net->layers; i++)
        if (net->sizes[i] * net->sizes[i + 1] > weights) weights = net->sizes[i] * net->sizes[i + 1];
    return mask_floats(net) + 2 * CHUNK * width + (weights > CHUNK * width ? weights : CHUNK * width);
}

static Scratch divide(const Network *net, float *space) {
    float *rows = space + mask_floats(net);
    int64_t size = CHUNK * widest(net);
    return (Scratch){net->activation == RELU ? (uint64_t *)space : NULL, {rows, rows + size}, rows + 2 * size};
}

#define ALL _mm256_set1_ps
/* Four vectors go through each operation together, since one alone would wait for every result. */
#define EACH UNROLLED for (int v = 0; v < 4; v++)

/* Of the first `count` of 32 values, in place. exp(-z) is 2^n times a Taylor series of what is left. */
INLINE void silu(float *z, float *slopes, int64_t count) {
    const float coefficients[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
    /* Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits. */
    const __m256 rounding = ALL(12582912.0f);
    __m256 rest[4], power[4], series[4];
    EACH rest[v] = _mm256_min_ps(_mm256_max_ps(-load_some(z + 8 * v, count - 8 * v), ALL(-80)), ALL(80));
    EACH power[v] = _mm256_fmadd_ps(rest[v], ALL(1.44269504f), rounding);
    EACH rest[v] = _mm256_fmadd_ps(power[v] - rounding, ALL(-0.693147181f), rest[v]);
    EACH series[v] = ALL(coefficients[0]);
    UNROLLED for (int i = 1; i < 7; i++) EACH series[v] = _mm256_fmadd_ps(series[v], rest[v], ALL(coefficients[i]));
    EACH {
        __m256i scaled = _mm256_add_epi32((__m256i)series[v], _mm256_slli_epi32((__m256i)power[v], 23));
        __m256 sigmoid = ALL(1) / (ALL(1) + (__m256)scaled), y = load_some(z + 8 * v, count - 8 * v) * sigmoid;
        store_some(z + 8 * v, count - 8 * v, y);
        if (slopes) store_some(slopes + 8 * v, count - 8 * v, _mm256_fmadd_ps(y, ALL(1) - sigmoid, sigmoid));
    }
}

/* In place. SiLU also writes its slopes, if there is a place for them. */
static void activate(int64_t activation, float *z, float *slopes, int64_t count) {
    int64_t i = 0;
    if (activation == RELU) {
        for (; i < count; i++) z[i] = z[i] < 0 ? 0 : z[i];
        return;
    }
    for (; i + 32 <= count; i += 32) silu(z + i, slopes ? slopes + i : NULL, 32);
    if (i < count) silu(z + i, slopes ? slopes + i : NULL, count - i);
}

/* Turns the gradient at a hidden layer's outputs into that before its activation. */
static void chain(int64_t activation, float *restrict gradient, const float *restrict tape, int64_t count) {
    if (activation == RELU)
        for (int64_t i = 0; i < count; i++) gradient[i] = tape[i] <= 0 ? 0 : gradient[i];
    else
        for (int64_t i = 0; i < count; i++) gradient[i] *= tape[count + i];
}

static void add_rows(const float *restrict rows, int64_t count, int64_t width, float *restrict sum) {
    for (int64_t row = 0; row < count; row++)
        for (int64_t i = 0; i < width; i++) sum[i] += rows[row * width + i];
}

/* x is [members, rows, in], or [rows, in] if `x_stride` is 0. `parameters` has each layer's weight and bias.
 * `tape` is NULL unless a backward pass will follow. */
void forward(
    const Network *net, int64_t rows, const float *x, int64_t x_stride, const float *const *parameters,
    float *tape, float *out, float *space, int threads
) {
    const Scratch scratch = divide(net, space);
    for (int64_t member = 0; member < net->members; member++)
        for (int64_t first = 0; first < rows; first += CHUNK) {
            int64_t m = MIN(CHUNK, rows - first);
            const float *input = x + member * x_stride + first * net->sizes[0];
            for (int64_t layer = 0; layer < net->layers; layer++) {
                int64_t k = net->sizes[layer], n = net->sizes[layer + 1], last = layer == net->layers - 1;
                const float *weight = parameters[2 * layer] + member * k * n;
                const float *bias = parameters[2 * layer + 1] + member * n;
                float *z = last ? out + (member * rows + first) * n : tape ? tape : scratch.rows[layer % 2];
                multiply((Product){m, k, n, input, weight, bias, 0, z}, layer ? scratch.masks : NULL, threads);
                if (last) break;
                activate(net->activation, z, tape ? z + m * n : NULL, m * n);
                if (tape) tape += m * kept(net, layer);
                input = z;
            }
        }
}

/* `gradient` is that at the outputs. `found` is laid out as `parameters`, and `found_x` is [members, rows, in].
 * Either may be NULL if it is not wanted. */
void backward(
    const Network *net, int64_t rows, const float *x, int64_t x_stride, const float *const *parameters,
    const float *tape, const float *gradient, float *const *found, float *found_x, float *space, int threads
) {
    const Scratch scratch = divide(net, space);
    for (int64_t member = 0; member < net->members; member++)
        for (int64_t first = 0; first < rows; first += CHUNK) {
            int64_t m = MIN(CHUNK, rows - first), done = member * rows + first;
            const float *input = tape + (done + m) * tape_per_row(net);
            const float *g = gradient + done * net->sizes[net->layers];
            for (int64_t layer = net->layers - 1; layer >= 0; layer--) {
                int64_t k = net->sizes[layer], n = net->sizes[layer + 1];
                input = layer ? input - m * kept(net, layer - 1) : x + member * x_stride + first * k;
                if (found) {
                    float *weight = found[2 * layer] + member * k * n, *bias = found[2 * layer + 1] + member * n;
                    const float *start = first ? weight : NULL;
                    if (!first) memset(bias, 0, n * sizeof *bias);
                    add_rows(g, m, n, bias);
                    /* A column is stored as its transpose is, and that product needs no copy. */
                    if (n == 1) multiply((Product){1, m, k, g, input, start, k, weight}, scratch.masks, threads);
                    else multiply(
                        (Product){k, m, n, transposed(input, m, k, scratch.transpose), g, start, n, weight},
                        layer ? scratch.masks : NULL, threads);
                }
                if (!layer && !found_x) break;
                const float *back = transposed(parameters[2 * layer] + member * k * n, k, n, scratch.transpose);
                float *before = layer ? scratch.rows[layer % 2] : found_x + done * k;
                multiply((Product){m, n, k, g, back, NULL, 0, before}, scratch.masks, threads);
                if (layer) chain(net->activation, before, input, m * k);
                g = before;
            }
        }
}
