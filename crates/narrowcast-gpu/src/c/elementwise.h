// The three kernels that apply nc_operate. They differ in how they reach memory.

// Computes the element of the output at `first`, and the next if they share a byte.
NC_FN void nc_operate_at(NC_OPERANDS, const nc_launch *launch, nc_place first) {
    const nc_spec spec = NC_SPEC(launch);
    nc_u64 result = 0;
    NC_ROLLED(element, nc_per_store(spec.out)) {
        nc_place at = nc_advance(first, launch->columns.stride, element);
        nc_u64 code = nc_operate(spec, launch->values, NC_INPUT(a, at), NC_INPUT(b, at),
                                 NC_INPUT(c, at), nc_noise(nc_key(launch), at.index));
        result |= code << 4 * element;
    }
    nc_store(spec.out, out, first.out, result);
}

#if defined NC_LANES

// A thread takes NC_ITEMS vectors of NC_LANES elements, and starts all its loads before it uses
// one. With NC_SQUARES they are the rows of one square item, and it loads the columns of the
// NC_TRANSPOSED inputs. Otherwise each is an item, and they lie a group apart, so that neighbouring
// threads touch neighbouring memory.
#ifdef NC_SQUARES
#define NC_NUMBER(turn) (NC_GROUP * NC_GROUP_SIZE + NC_THREAD)
#define NC_PLACE(axis, turn) \
    nc_advance(nc_locate(launch, min(NC_NUMBER(turn), last)), launch->axis.stride, turn)
#else
#define NC_NUMBER(turn) ((NC_GROUP * NC_ITEMS + (turn)) * NC_GROUP_SIZE + NC_THREAD)
#define NC_PLACE(axis, turn) nc_locate(launch, min(NC_NUMBER(turn), last))
#endif

#define NC_LOAD_ALONG(axis, x, turn) nc_load_vector(spec.x, NC_LANES, x, NC_PLACE(axis, turn).x)
#define NC_LOAD(x, turn)                                                                   \
    (spec.access.x == NC_CONSTANT     ? nc_short_vector(launch->values.constants.x)        \
     : spec.access.x == NC_REPEATED   ? nc_load_aligned(spec.x, x, NC_PLACE(rows, turn).x) \
     : spec.access.x == NC_TRANSPOSED ? NC_LOAD_ALONG(columns, x, turn)                    \
                                      : NC_LOAD_ALONG(rows, x, turn))
#define NC_LANE(read, x)                                     \
    (spec.access.x == NC_TRANSPOSED                          \
         ? read(spec.x, &x##_vectors[lane % NC_ITEMS], turn) \
         : read(spec.x, &x##_vectors[turn], spec.access.x == NC_STRIDED ? lane : 0))

NC_KERNEL void nc_kernel(NC_OPERANDS, const nc_launch arguments) {
    const nc_launch *launch = &arguments;
    const nc_spec spec = NC_SPEC(launch);
    // Past the end, loading the last item again is cheaper than a branch.
    nc_u32 last = launch->items - 1, left_out = 0;
    nc_vector a_vectors[NC_ITEMS], b_vectors[NC_ITEMS], c_vectors[NC_ITEMS];
    NC_UNROLLED(turn, NC_ITEMS) {
        a_vectors[turn] = NC_LOAD(a, turn);
        b_vectors[turn] = NC_LOAD(b, turn);
        c_vectors[turn] = NC_LOAD(c, turn);
    }
    NC_UNROLLED(turn, NC_ITEMS) {
        nc_place at = NC_PLACE(rows, turn);
        nc_vector result = {{0, 0, 0, 0}};
        nc_u32 noise[NC_LANES];
        NC_UNROLLED(lane, NC_LANES) noise[lane] = nc_lane_noise(launch, at.index, lane);
        bool is_known = true;
        if (nc_goes_through_floats(spec)) {
            float values[NC_LANES];
            NC_UNROLLED(lane, NC_LANES) {
                float x = NC_LANE(nc_unpack, a), y = NC_LANE(nc_unpack, b);
                float z = NC_LANE(nc_unpack, c);
                values[lane] = nc_operate_on_floats(spec, launch->values, x, y, z, &is_known);
            }
            result = nc_pack(spec.out, NC_LANES, values, spec.rounding, spec.overflow, noise);
        } else {
            NC_UNROLLED(lane, NC_LANES) {
                nc_u64 code = nc_operate(spec, launch->values, NC_LANE(nc_lane, a),
                                         NC_LANE(nc_lane, b), NC_LANE(nc_lane, c), noise[lane]);
                nc_fill_lane(spec.out, &result, lane, code);
            }
        }
        bool exists = NC_NUMBER(turn) <= last;
        if (exists && is_known) nc_store_vector(spec.out, NC_LANES, out, at.out, result);
        left_out |= (nc_u32)(exists && !is_known) << turn;
    }
    NC_FOR_BITS(turn, left_out) {
        NC_ROLLED(store, NC_LANES / nc_per_store(spec.out)) {
            int lane = store * nc_per_store(spec.out);
            nc_place at = nc_advance(NC_PLACE(rows, turn), launch->columns.stride, lane);
            nc_operate_at(out, a, b, c, launch, at);
        }
    }
}

#elif defined NC_TILE

// An item is a tile of at most NC_TILE rows and columns, which a group takes. Its threads read
// the NC_TRANSPOSED inputs down the columns into local memory, and then work along the rows. One
// spare cell in each line puts the cells of a column in different banks.
#define NC_CELLS (NC_TILE * (NC_TILE + 1))
#define NC_STAGE(x, tile, at) \
    if (spec.access.x == NC_TRANSPOSED) cells[tile * NC_CELLS + cell] = (NC_CELL)NC_INPUT(x, at)
#define NC_STAGED(x, tile, at) \
    (spec.access.x == NC_TRANSPOSED ? cells[tile * NC_CELLS + cell] : NC_INPUT(x, at))

NC_KERNEL void nc_kernel(NC_OPERANDS, const nc_launch arguments) {
    const nc_launch *launch = &arguments;
    NC_LOCAL NC_CELL cells[NC_STAGED_INPUTS * NC_CELLS];
    const nc_spec spec = NC_SPEC(launch);
    const int b_tile = spec.access.a == NC_TRANSPOSED;
    const int c_tile = b_tile + (spec.access.b == NC_TRANSPOSED);
    nc_u32 rows = (nc_u32)launch->rows.len, columns = (nc_u32)launch->columns.len;
    nc_place corner = nc_locate(launch, NC_GROUP);

#pragma unroll 4
    for (nc_u32 turn = NC_THREAD; turn < columns * NC_TILE; turn += NC_GROUP_SIZE) {
        nc_u32 column = turn / NC_TILE, row = min(turn % NC_TILE, rows - 1);
        nc_u32 cell = column * (NC_TILE + 1) + turn % NC_TILE;
        nc_place at = nc_advance(corner, launch->rows.stride, row);
        at = nc_advance(at, launch->columns.stride, column);
        NC_STAGE(a, 0, at);
        NC_STAGE(b, b_tile, at);
        NC_STAGE(c, c_tile, at);
    }
    nc_barrier();
    nc_u32 step = nc_per_store(spec.out);
    for (nc_u32 turn = NC_THREAD * step; turn < rows * NC_TILE; turn += NC_GROUP_SIZE * step) {
        nc_u32 row = turn / NC_TILE, column = turn % NC_TILE;
        if (column >= columns) continue;
        nc_place first = nc_advance(corner, launch->rows.stride, row);
        first = nc_advance(first, launch->columns.stride, column);
        nc_u64 result = 0;
        for (nc_u32 element = 0; element < step; element++) {
            nc_u32 cell = (column + element) * (NC_TILE + 1) + row;
            nc_place at = nc_advance(first, launch->columns.stride, element);
            nc_u32 noise = nc_noise(nc_key(launch), at.index);
            nc_u64 code = nc_operate(spec, launch->values, NC_STAGED(a, 0, at),
                                     NC_STAGED(b, b_tile, at), NC_STAGED(c, c_tile, at), noise);
            result |= code << 4 * element;
        }
        nc_store(spec.out, out, first.out, result);
    }
}

#else

// An item is one element of the output, or two if they share a byte.
NC_KERNEL void nc_kernel(NC_OPERANDS, const nc_launch arguments) {
    const nc_launch *launch = &arguments;
    nc_u32 item = NC_GROUP * NC_GROUP_SIZE + NC_THREAD;
    if (item < launch->items) nc_operate_at(out, a, b, c, launch, nc_locate(launch, item));
}

#endif
