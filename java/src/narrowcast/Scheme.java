package narrowcast;

/** A way to store an array as narrow codes and shared scales. */
public enum Scheme {
    // In the order of their codes in narrowcast.h.
    /** E4M3 with one float scale. */
    FP8_TENSOR,
    /** E4M3 with a float scale for each row. */
    FP8_CHANNEL,
    /** E4M3 with a float scale for each 128 x 128 block of a matrix. */
    FP8_BLOCK,
    /** E4M3 with a power of two for each 32. */
    MXFP8,
    /** E2M3 with a power of two for each 32. */
    MXFP6_E2M3,
    /** E3M2 with a power of two for each 32. */
    MXFP6_E3M2,
    /** FP4 with a power of two for each 32. */
    MXFP4,
    /** FP4 with an E4M3 scale for each 16, and a global scale. */
    NVFP4,
    /** Signed bytes with an F16 scale for each 32. */
    Q8_0,
    /** GGUF's 4-bit integers with an F16 scale for each 32. */
    Q4_0,
    /** The same with an offset. */
    Q4_1,
    /** GGUF's 5-bit integers with an F16 scale for each 32. */
    Q5_0,
    /** The same with an offset. */
    Q5_1,
    /** GGUF's 2-bit integers in blocks of 256. */
    Q2_K,
    /** GGUF's 3-bit integers in blocks of 256. */
    Q3_K,
    /** GGUF's 4-bit integers in blocks of 256. */
    Q4_K,
    /** GGUF's 5-bit integers in blocks of 256. */
    Q5_K,
    /** GGUF's 6-bit integers in blocks of 256. */
    Q6_K,
    /** GGUF's 16 uneven levels with an F16 scale for each 32. */
    IQ4_NL,
    /** The same levels in blocks of 256. */
    IQ4_XS,
    /** Signed bytes with a float scale for each row. */
    INT8_CHANNEL,
    /** 4-bit integers with a float scale for each 128. */
    INT4,
    /** 4-bit integers with a float scale for each 64. */
    INT4_G64,
    /** 4-bit integers with a float scale for each 32. */
    INT4_G32;

    int code() {
        return ordinal() + 1;
    }
}
