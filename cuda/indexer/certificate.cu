// Builds each row's bound, a block to a row. With d the dot products as the scorer computes them,
//   sum of w relu(d) <= sum over retained heads of w' relu(d) + V . k + what the omitted positive heads leave over,
// where w' takes in the heads anchored to it, and V is a sum of slope * q that two auxiliary rows encode. Wherever the
// bound takes an exact product for a computed one, that head is charged the scorer's worst error; docs/kernels.md has
// the argument.
#include "cuda/indexer/shared_vectors.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 128, PROBES = 2 * BEST_PROBES;

struct Head {
    float weight;
    float norm, top;    // of its vector: the norm, and the largest magnitude
    float above, below; // how much of its products with the probes lies on each side of zero
    float need;         // to be retained
    int place;          // in the order of need
    int anchor;         // of an omitted positive head, with
    float beta;         // its share of the anchor
    float slope, charge;
};

// Where things lie in shared memory.
struct Layout {
    int heads, vectors, pitch; // the vectors are the heads and the auxiliary rows

    __host__ __device__ Layout(int head_count, int dim)
        : heads(head_count), vectors(head_count + AUXILIARY_ROWS), pitch(ROUND_UP(dim, 32) + 4) {}
    __host__ __device__ int products_at() const {
        return (vectors + PROBES) * pitch;
    }
    __host__ __device__ int heads_at() const {
        return products_at() + heads * (MAX(heads, PROBES) + 1);
    }
    __host__ __device__ size_t bytes() const {
        return sizeof(float) * heads_at() + sizeof(Head) * vectors;
    }
};

template <bool Largest> DEVICE float across_block(float value) {
    constexpr int WARPS = THREADS / 32;
    __shared__ float of_warps[WARPS];
    value = Largest ? lanes_max(value) : lanes_sum(value);
    __syncthreads();
    if (lane_id() == 0) of_warps[warp_id()] = value;
    __syncthreads();
    value = of_warps[lane_id() % WARPS];
    return Largest ? lanes_max(value, 1, WARPS) : lanes_sum(value, 1, WARPS);
}

DEVICE float block_sum(float value) {
    return across_block<false>(value);
}

class Planner : SharedVectors<THREADS> {
    const CertificateJob &job;
    const Screening &screening;
    const Layout layout;
    float *const products;
    Head *const heads;
    const size_t row = blockIdx.x;
    const int thread = int(threadIdx.x), product_pitch = max(layout.heads, PROBES) + 1;

    DEVICE bool is_retained(const Head &head) const {
        return head.place < screening.retained;
    }
    DEVICE bool is_projected(const Head &head) const {
        return !is_retained(head) && head.weight > 0;
    }

    DEVICE void store_products(int first_other, int others) const {
        multiply_roughly(layout.heads, first_other, others,
                         [&](int i, int j, float product, float) { products[i * product_pitch + j] = product; });
        __syncthreads();
    }

    // Four lanes to a vector. Neighbouring lanes take different vectors, and so different banks.
    DEVICE void measure_vectors(int first, int end) const {
        for (int eight = first + 8 * warp_id(); eight < end; eight += 8 * WARPS) {
            const int i = min(eight + lane_id() % 8, end - 1);
            float squares = 0, top = 0;
#pragma unroll 4
            for (int column = lane_id() / 8 * 4; column < columns; column += 16) {
                const float4 x = *reinterpret_cast<const float4 *>(vector(i) + column);
                squares = add_dot(squares, x, x);
                top = fmaxf(top, largest_magnitude(x));
            }
            squares = lanes_sum(squares, 8);
            top = lanes_max(top, 8);
            if (lane_id() >= 8 || eight + lane_id() >= end) continue;
            heads[i].norm = sqrtf(squares + SQUARES_FLOOR);
            heads[i].top = top;
        }
        __syncthreads();
    }

    // Half are the row's best known keys, which resemble those that will compete. The others are spread evenly, since
    // a negative head that is silent on the winners may be just what rejects the rest.
    DEVICE int probe(int i) const {
        if (i < BEST_PROBES) return job.probes[row * BEST_PROBES + i];
        const int2 visible = job.rows.visible(int(row), job.keys.count);
        return visible.x == visible.y
                   ? -1
                   : visible.x + int(int64_t(visible.y - visible.x) * (2 * (i - BEST_PROBES) + 1) / PROBES);
    }

    // wgmma's vectors: four threads to each, with all of a thread's loads on their way at once.
    DEVICE void load_fp8_vectors() const {
        constexpr int LOADS = 2, HEAD_ROUNDS = HOPPER_HEADS / 32;
        const int own = 8 * warp_id() + lane_id() % 8, part = lane_id() / 8 * LOADS, key = probe(own);
        const uint4 *keys = static_cast<const uint4 *>(job.keys.vectors),
                    *queries = static_cast<const uint4 *>(job.rows.vectors);
        uint4 loaded[HEAD_ROUNDS + 1][LOADS] = {};
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
#pragma unroll
            for (int round = 0; round < HEAD_ROUNDS; round++)
                if (const int head = own + 32 * round; head < layout.heads)
                    loaded[round][i] = __ldg(queries + (row * job.rows.width + head) * (HOPPER_DIM / 16) + part + i);
            if (key >= 0) loaded[HEAD_ROUNDS][i] = __ldg(keys + size_t(key) * (HOPPER_DIM / 16) + part + i);
        }
#pragma unroll
        for (int round = 0; round <= HEAD_ROUNDS; round++) {
            if (round < HEAD_ROUNDS && own + 32 * round >= layout.heads) continue;
            float4 *to =
                reinterpret_cast<float4 *>(vector(round < HEAD_ROUNDS ? own + 32 * round : layout.vectors + own));
#pragma unroll
            for (int i = 0; i < 4 * LOADS; i++) {
                const uint4 &sixteen = loaded[round][i / 4];
                const uint32_t words[] = {sixteen.x, sixteen.y, sixteen.z, sixteen.w};
                __nv_fp8x4_e4m3 four;
                four.__x = words[i % 4];
                to[4 * part + i] = float4(four);
            }
        }
    }

    DEVICE void load_any_vectors() const {
        for (int column = 4 * lane_id(); column < columns; column += 128) {
            const auto four = [&](int i) -> float4 & { return *reinterpret_cast<float4 *>(vector(i) + column); };
#pragma unroll 4
            for (int i = warp_id(); i < layout.heads; i += WARPS)
                four(i) =
                    load_any_four(job.vector_type, job.rows.vectors, row * job.rows.width + i, job.keys.dim, column);
#pragma unroll 4
            for (int i = warp_id(); i < PROBES; i += WARPS) {
                const int key = probe(i);
                four(layout.vectors + i) =
                    key < 0 ? float4{} : load_any_four(job.keys.type, job.keys.vectors, key, job.keys.dim, column);
            }
        }
    }

    DEVICE void load_vectors() const {
        job.is_wgmma ? load_fp8_vectors() : load_any_vectors();
        for (int i = thread; i < layout.heads; i += THREADS) heads[i] = {job.rows.weights[row * job.rows.width + i]};
        __syncthreads();
    }

    // Positive heads come first, strongest first; then the negative ones that a straight line would fit worst. Returns
    // whether any is projected.
    DEVICE bool choose_heads() const {
        store_products(layout.vectors, PROBES);
        for (int i = thread; i < layout.heads; i += THREADS) {
            Head &head = heads[i];
            float above = 0, below = 0;
#pragma unroll 16
            for (int j = 0; j < PROBES; j++) {
                const float product = products[i * product_pitch + j];
                above += fmaxf(product, 0);
                below += fmaxf(-product, 0);
            }
            head.above = above;
            head.below = below;
            head.need =
                head.weight > 0 ? head.weight * head.norm : -1 / fabsf(head.weight * fminf(head.above, head.below));
        }
        __syncthreads();
        bool projected = false;
        for (int i = thread; i < layout.heads; i += THREADS) {
            const uint32_t need = ordered_bits(heads[i].need);
            int place = 0;
#pragma unroll 8
            for (int j = 0; j < layout.heads; j++)
                place += j < i ? ordered_bits(heads[j].need) >= need : ordered_bits(heads[j].need) > need;
            heads[i].place = place;
            heads[i].anchor = i;
            projected |= is_projected(heads[i]);
        }
        return __syncthreads_or(projected);
    }

    // Each projected head takes the retained one that leaves it the least residual.
    DEVICE void choose_anchors() const {
        store_products(0, layout.heads);
        for (int i = thread; i < layout.heads; i += THREADS) {
            float best = 0;
            for (int j = 0; j < layout.heads && is_projected(heads[i]); j++) {
                const float along = products[i * product_pitch + j] / heads[j].norm;
                if (is_retained(heads[j]) && along > best) {
                    best = along;
                    heads[i].anchor = j;
                    heads[i].beta = along / heads[j].norm;
                }
            }
        }
        __syncthreads();
    }

    DEVICE bool in_support(const Head &head) const {
        return screening.support == SUPPORT_ALL || (screening.support == SUPPORT_MAJORITY && head.above >= head.below);
    }

    // Sets slopes and charges, and writes the retained heads' weights.
    DEVICE void weigh_heads(bool any_projected, float *weights) const {
        const float centred_half = job.centre ? 0.5F : 0;
        for (int i = thread; i < layout.heads; i += THREADS) {
            Head &head = heads[i];
            if (is_retained(head)) {
                float folded = 0;
                for (int j = 0; j < layout.heads && any_projected; j++)
                    folded += heads[j].anchor == i ? heads[j].weight * heads[j].beta : 0;
                const float half = weights[head.place] = (head.weight + folded) / 2,
                            linear = screening.form == FORM_ABS ? half : 0;
                head.slope = linear - centred_half * folded;
                head.charge = fabsf(linear) + folded;
            } else {
                head.slope = head.weight > 0 ? centred_half * head.weight : in_support(head) ? head.weight : 0;
                head.charge = head.weight > 0 ? head.weight : -head.slope;
            }
        }
        __syncthreads();
    }

    DEVICE void write_retained(size_t first_vector) const {
        const int bytes = job.keys.dim * (job.vector_type == DTYPE_F32 ? 4 : job.vector_type == DTYPE_E4M3 ? 1 : 2);
        const auto copy = [&](auto unit) {
            using Unit = decltype(unit);
            const int units = bytes / int(sizeof unit);
            Unit *to = reinterpret_cast<Unit *>(job.bounds.vectors) + first_vector * units;
            const Unit *from = static_cast<const Unit *>(job.rows.vectors) + row * job.rows.width * units;
            for (int i = thread; i < layout.heads * units; i += THREADS)
                if (is_retained(heads[i / units])) to[heads[i / units].place * units + i % units] = from[i];
            for (int i = screening.retained * units + thread; i < (job.bounds.width - AUXILIARY_ROWS) * units;
                 i += THREADS)
                to[i] = {};
        };
        bytes % 16 == 0 ? copy(uint4()) : copy(uint32_t());
        for (int i = screening.retained + thread; i < job.bounds.width - AUXILIARY_ROWS; i += THREADS)
            job.bounds.weights[first_vector + i] = 0;
    }

    // Each auxiliary row is the nearest vector of the scorer's type to what is left of V. Returns the norm of the rest.
    DEVICE float write_auxiliary(size_t first_vector) const {
        float *rest = vector(layout.vectors); // the probes are done with
        for (int column = thread; column < columns; column += THREADS) {
            float sum = 0;
            for (int i = 0; i < layout.heads; i++) sum = fmaf(heads[i].slope, vector(i)[column], sum);
            rest[column] = sum;
        }
        for (int i = 0; i < AUXILIARY_ROWS; i++) {
            float top = 0x1p-100F;
            for (int column = thread; column < columns; column += THREADS) top = fmaxf(top, fabsf(rest[column]));
            const float scale = across_block<true>(top) / 448;
            for (int column = thread; column < columns; column += THREADS) {
                const size_t place = (first_vector + i) * job.keys.dim + column;
                const float stored = column < job.keys.dim ? store_element(job.vector_type, job.bounds.vectors, place,
                                                                           rest[column] / scale)
                                                           : 0;
                vector(layout.heads + i)[column] = stored;
                rest[column] = fmaf(-scale, stored, rest[column]);
            }
            if (thread == 0)
                heads[layout.heads + i].weight = heads[layout.heads + i].charge = job.bounds.weights[first_vector + i] =
                    scale;
        }
        float squares = 0;
        for (int column = thread; column < columns; column += THREADS)
            squares = fmaf(rest[column], rest[column], squares);
        return sqrtf(block_sum(squares) + SQUARES_FLOOR);
    }

    // What an allowance for each unit of a key's norm comes to for each unit of its size.
    DEVICE float by_size(float by_norm) const {
        return job.is_wgmma ? by_norm / WGMMA_SIZE_SHARE : by_norm;
    }

    // All charged errors together, for each unit of a key's size.
    DEVICE float rounding_allowance() const {
        constexpr float WGMMA_UNIT = 1.02F * 0x1p-13F;
        const float sum_error = float(8 * layout.heads + 64) * 0x1p-24F,
                    dot_error = job.is_wgmma ? 0 : float(job.keys.dim) * 0x1p-21F;
        float singles = 0;
        for (int i = thread; i < layout.vectors; i += THREADS) {
            const Head &head = heads[i];
            singles += by_size((sum_error * fabsf(head.weight) + dot_error * head.charge) * head.norm);
            if (job.is_wgmma) singles += 33 * WGMMA_UNIT * head.charge * binade(head.top);
        }
        singles = block_sum(singles);
        if (!job.is_wgmma) return singles;

        // Whatever their signs, the charged vectors add up to at most sqrt(sum of |Gram entries|) over any prefix.
        float of_prefixes = 0, of_whole = 0;
        multiply_roughly(layout.vectors, 0, layout.vectors, [&](int i, int j, float product, float prefixes) {
            const float charges = heads[i].charge * heads[j].charge;
            of_prefixes = fmaf(charges, prefixes, of_prefixes);
            of_whole = fmaf(charges, fabsf(product), of_whole);
        });
        const float joint = sqrtf(3 * (block_sum(of_prefixes) + SQUARES_FLOOR));
        const float whole = sqrtf(block_sum(of_whole) + SQUARES_FLOOR);
        return singles + WGMMA_UNIT * (34 * joint + by_size(whole));
    }

    // Replaces each projected head by u = w (q - beta * anchor), and the others by zeros.
    DEVICE void form_residuals() const {
        for (int column = thread; column < columns; column += THREADS) {
            for (int i = 0; i < layout.heads; i++)
                if (is_projected(heads[i]))
                    vector(i)[column] =
                        heads[i].weight * fmaf(-heads[i].beta, vector(heads[i].anchor)[column], vector(i)[column]);
            float total = 0;
            for (int i = 0; i < layout.heads; i++)
                total += is_projected(heads[i]) ? vector(i)[column] : vector(i)[column] = 0;
            vector(layout.heads)[column] = total;
            vector(layout.heads + 1)[column] = job.centre && column < job.keys.dim ? job.centre[column] : 0;
        }
        __syncthreads();
        measure_vectors(0, layout.vectors);
    }

    // Bounds the sum of relu(u . k).
    DEVICE void allow_for_residuals(Cutoff &cutoff) const {
        form_residuals();
        float norms = 0, gram = 0, at_centre = 0;
        for (int i = thread; i < layout.heads; i += THREADS) norms += heads[i].norm;
        multiply(layout.heads, 0, layout.vectors, [&](int, int j, int block, float product) {
            if (32 * block + 32 < columns) return;
            gram += j < layout.heads ? fabsf(product) : 0;
            at_centre += j == layout.heads + 1 ? fabsf(product) : 0;
        });
        norms = block_sum(norms);
        const float dot_error = float(job.keys.dim) * 0x1p-23F * norms;
        const float joint = sqrtf(block_sum(gram) + dot_error * norms + SQUARES_FLOOR);
        const bool is_joint = screening.allowance == ALLOWANCE_JOINT;
        if (job.centre) {
            cutoff.per_distance = (is_joint ? fminf(joint, norms) : norms) / 2;
            cutoff.constant = (block_sum(at_centre) + dot_error * heads[layout.heads + 1].norm) / 2;
            cutoff.auxiliary_cap = INFINITY; // V holds half the residuals' sum, which must not be cut off at zero
        } else {
            cutoff.per_distance = is_joint ? fminf((heads[layout.heads].norm + joint) / 2, norms) : norms;
        }
    }

  public:
    DEVICE Planner(const CertificateJob &given, float *memory)
        : SharedVectors{memory, ROUND_UP(given.keys.dim, 32)}, job(given), screening(given.screening),
          layout(given.heads, given.keys.dim), products(memory + layout.products_at()),
          heads(reinterpret_cast<Head *>(memory + layout.heads_at())) {}

    DEVICE void plan() const {
        const size_t first_vector = row * job.bounds.width;
        load_vectors();
        measure_vectors(0, layout.heads);
        const bool any_projected = choose_heads();
        if (any_projected) choose_anchors();
        weigh_heads(any_projected, job.bounds.weights + first_vector);
        write_retained(first_vector);
        Cutoff cutoff = {};
        cutoff.per_size = by_size(write_auxiliary(first_vector + job.bounds.width - AUXILIARY_ROWS));
        measure_vectors(layout.heads, layout.vectors);
        if (!screening.skip_rounding) cutoff.per_size += rounding_allowance();
        if (any_projected) allow_for_residuals(cutoff);
        if (thread > 0) return;

        constexpr float OWN_ROUNDING = 1 + 0x1p-9F;
        job.cutoffs[row] = {job.cutoffs[row].threshold, cutoff.per_size * OWN_ROUNDING,
                            cutoff.per_distance * OWN_ROUNDING, fmaf(cutoff.constant, OWN_ROUNDING, SQUARES_FLOOR),
                            cutoff.auxiliary_cap};
        if (any_projected) atomicAdd(job.projected_rows, 1);
    }
};

__global__ __launch_bounds__(THREADS, 5) void build(const __grid_constant__ CertificateJob job) {
    extern __shared__ __align__(16) float memory[];
    Planner(job, memory).plan();
}

} // namespace

bool certificate_fits(const Cuda &cuda, int heads, int dim) {
    return Layout(heads, dim).bytes() + 1024 <= size_t(cuda.shared_limit);
}

Status build_certificates(Cuda &cuda, const CertificateJob &job, Error *error) {
    return launch(cuda, error, {dim3(job.rows.count), THREADS, Layout(job.heads, job.keys.dim).bytes()}, build, job);
}
