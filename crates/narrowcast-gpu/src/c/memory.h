// Loads and stores: of one element at any address, and of aligned vectors.

NC_FN nc_u64 nc_byte(nc_type type, nc_u64 place) {
    return type.bits == 4 ? place >> 1 : place;
}

NC_FN nc_u64 nc_load(nc_type type, NC_GLOBAL const nc_u8 *memory, nc_u64 place) {
    NC_GLOBAL const nc_u8 *at = memory + nc_byte(type, place);
    if (type.bits == 4) return *at >> 4 * (place & 1) & 15;
    if (type.bits == 8) return *at;
    if ((place & (type.bits / 8 - 1)) == 0) {
        if (type.bits == 16) return *(NC_GLOBAL const nc_u16 *)at;
        return type.bits == 32 ? *(NC_GLOBAL const nc_u32 *)at : *(NC_GLOBAL const nc_u64 *)at;
    }
    nc_u64 code = 0;
    for (int byte = 0; byte < type.bits / 8; byte++) code |= (nc_u64)at[byte] << 8 * byte;
    return code;
}

// The code of the input x, which is a, b or c.
#define NC_INPUT(x, at) \
    (spec.access.x == NC_CONSTANT ? launch->values.constants.x : nc_load(spec.x, x, (at).x))

// Stores 1, 2, 4 or 8 bytes at a multiple of their number.
NC_FN void nc_store_aligned(NC_GLOBAL nc_u8 *at, int bytes, nc_u64 value) {
    if (bytes == 1) *at = (nc_u8)value;
    if (bytes == 2) *(NC_GLOBAL nc_u16 *)at = (nc_u16)value;
    if (bytes == 4) *(NC_GLOBAL nc_u32 *)at = (nc_u32)value;
    if (bytes == 8) *(NC_GLOBAL nc_u64 *)at = value;
}

// The elements that nc_store writes at once.
NC_FN int nc_per_store(nc_type type) {
    return type.bits == 4 ? 2 : 1;
}

NC_FN void nc_store(nc_type type, NC_GLOBAL nc_u8 *memory, nc_u64 place, nc_u64 code) {
    nc_u64 start = nc_byte(type, place);
    int bytes = max(type.bits / 8, 1);
    if ((start & (bytes - 1)) == 0) {
        nc_store_aligned(memory + start, bytes, code);
    } else {
        for (int byte = 0; byte < bytes; byte++) memory[start + byte] = (nc_u8)(code >> 8 * byte);
    }
}

// Up to 16 bytes. Every index into it is a constant after unrolling, so it stays in registers.
typedef struct {
    nc_u32 words[4];
} nc_vector;

NC_FN nc_vector nc_short_vector(nc_u64 bits) {
    nc_vector vector = {{(nc_u32)bits, (nc_u32)(bits >> 32), 0, 0}};
    return vector;
}

NC_FN nc_vector nc_load_vector(nc_type type, int lanes, NC_GLOBAL const nc_u8 *memory,
                               nc_u64 place) {
    NC_GLOBAL const nc_u8 *at = memory + nc_byte(type, place);
    int bytes = type.bits * lanes / 8;
    if (bytes == 16) {
        uint4 loaded = *(NC_GLOBAL const uint4 *)at;
        nc_vector whole = {{loaded.x, loaded.y, loaded.z, loaded.w}};
        return whole;
    }
    return nc_short_vector(bytes == 8   ? *(NC_GLOBAL const nc_u64 *)at
                           : bytes == 4 ? *(NC_GLOBAL const nc_u32 *)at
                           : bytes == 2 ? *(NC_GLOBAL const nc_u16 *)at
                                        : *at);
}

// One element at a multiple of its size, as the first lane.
NC_FN nc_vector nc_load_aligned(nc_type type, NC_GLOBAL const nc_u8 *memory, nc_u64 place) {
    if (type.bits == 4) return nc_short_vector(nc_load(type, memory, place));
    return nc_load_vector(type, 1, memory, place);
}

NC_FN nc_u64 nc_lane(nc_type type, const nc_vector *vector, int lane) {
    int word = lane * type.bits / 32;
    if (type.bits == 64) return vector->words[word] | (nc_u64)vector->words[word | 1] << 32;
    return vector->words[word] >> lane * type.bits % 32 & ~0u >> (32 - type.bits);
}

NC_FN void nc_fill_lane(nc_type type, nc_vector *vector, int lane, nc_u64 code) {
    int word = lane * type.bits / 32;
    vector->words[word] |= (nc_u32)code << lane * type.bits % 32;
    if (type.bits == 64) vector->words[word | 1] = (nc_u32)(code >> 32);
}

NC_FN void nc_store_vector(nc_type type, int lanes, NC_GLOBAL nc_u8 *memory, nc_u64 place,
                           nc_vector vector) {
    NC_GLOBAL nc_u8 *at = memory + nc_byte(type, place);
    int bytes = type.bits * lanes / 8;
    if (bytes == 16) {
        uint4 whole = {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
        *(NC_GLOBAL uint4 *)at = whole;
    } else {
        nc_store_aligned(at, bytes, vector.words[0] | (nc_u64)vector.words[1] << 32);
    }
}
