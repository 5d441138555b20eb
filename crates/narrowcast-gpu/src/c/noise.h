// The key of stochastic rounding with this seed: the first output of SplitMix64.
NC_FN nc_u64 nc_noise_key(nc_u64 seed) {
    nc_u64 key = seed + 0x9e3779b97f4a7c15;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    return key ^ key >> 31;
}

// The random bits of elements 2 * pair (low half) and 2 * pair + 1 in a page of 2^32 pairs.
NC_FN nc_u32 nc_noise_pair(nc_u64 key, nc_u32 page, nc_u32 pair) {
    nc_u32 hash = pair * NC_NOISE_STEP + ((nc_u32)key + page * NC_NOISE_KEY_STEP_0);
    hash = (hash ^ hash >> 16) * NC_NOISE_MULTIPLIER_0;
    hash ^= (nc_u32)(key >> 32) + page * NC_NOISE_KEY_STEP_1;
    hash = (hash ^ hash >> 15) * NC_NOISE_MULTIPLIER_1;
    return hash ^ hash >> 16;
}

// The 16 random bits of the element with this row-major index.
NC_FN nc_u32 nc_noise(nc_u64 key, nc_u64 index) {
    nc_u32 hash = nc_noise_pair(key, (nc_u32)(index >> 33), (nc_u32)(index >> 1));
    return index & 1 ? hash >> 16 : hash & 0xffff;
}
