package narrowcast;

/**
 * One bf16 value as its 16 bits. These methods make no native call.
 *
 * <pre>{@code
 * short bits = Bf16.fromFloat(0.1f);
 * assert bits == 0x3dcd && Bf16.toFloat(bits) != 0.1f;
 * }</pre>
 */
public final class Bf16 {
    private Bf16() {
    }

    /** The bits of the nearest value, with a tie to even. */
    public static short fromFloat(float x) {
        return fromFloat(x, Options.DEFAULT);
    }

    /**
     * The bits of x, rounded once as the options say. Stochastic rounding takes new random bits at
     * each call, unless the options have both a seed and an {@link Options#offset(long) offset}.
     *
     * @throws IllegalArgumentException if the options wrap, or one has no effect
     */
    public static short fromFloat(float x, Options options) {
        return Codec.BF16.encode(x, options, options.advance(0, 1));
    }

    /**
     * The bits of x, rounded once as the options say. Stochastic rounding takes new random bits at
     * each call, unless the options have both a seed and an {@link Options#offset(long) offset}.
     *
     * @throws IllegalArgumentException if the options wrap, or one has no effect
     */
    public static short fromDouble(double x, Options options) {
        return Codec.BF16.encode(x, options, options.advance(0, 1));
    }

    /** The exact value of some bits. */
    public static float toFloat(short bits) {
        return Codec.BF16.decode(bits);
    }
}
