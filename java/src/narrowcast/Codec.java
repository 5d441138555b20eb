package narrowcast;

/**
 * Converts single values to and from a 16-bit format, because a native call would take longer than
 * that. It is a record so that the JIT compiler folds a constant's fields.
 */
record Codec(int fractionBits, int bias) {
    static final Codec BF16 = new Codec(7, 127);
    static final Codec F16 = new Codec(10, 15);

    private static final int SIGN = 0x8000;
    private static final int FLOAT_FRACTION_BITS = 23;
    private static final int FLOAT_BIAS = 127;
    private static final int FLOAT_NAN = 0x7fc00000;
    private static final int DOUBLE_FRACTION_BITS = 52;
    private static final int DOUBLE_BIAS = 1023;

    static Codec of(DType type) {
        return switch (type) {
            case BF16 -> BF16;
            case F16 -> F16;
            default -> throw new IllegalArgumentException("an indexer holds BF16 or F16, not " + type);
        };
    }

    private int infinity() {
        return SIGN - (1 << fractionBits);
    }

    float decode(short code) {
        int magnitude = code & (SIGN - 1);
        int bits = magnitude << (FLOAT_FRACTION_BITS - fractionBits);
        if (magnitude > infinity()) {
            bits |= FLOAT_NAN;
        } else if (magnitude == infinity()) {
            bits = Float.floatToRawIntBits(Float.POSITIVE_INFINITY);
        } else if (magnitude >> fractionBits != 0) {
            bits += (FLOAT_BIAS - bias) << FLOAT_FRACTION_BITS;
        } else if (bias != FLOAT_BIAS) {
            bits = Float.floatToRawIntBits(magnitude * Math.scalb(1f, 1 - bias - fractionBits));
        }
        return Float.intBitsToFloat((code & SIGN) << 16 | bits);
    }

    /** The index selects the random bits. */
    short encode(float x, Options options, long index) {
        int bits = Float.floatToRawIntBits(x);
        int dropped = FLOAT_FRACTION_BITS - fractionBits;
        int rebiased = (bits & Integer.MAX_VALUE) - ((FLOAT_BIAS - bias) << FLOAT_FRACTION_BITS);
        boolean isNormal = rebiased >= 1 << FLOAT_FRACTION_BITS && rebiased >> dropped < infinity() - 1;
        if (isNormal && options.isPlain) {
            // The usual case has no branch that depends on the sign or the fraction.
            int belowHalf = (1 << (dropped - 1)) - 1;
            return (short) (bits >>> 16 & SIGN | (rebiased + belowHalf + (rebiased >> dropped & 1)) >> dropped);
        }
        short code = encode((double) x, options, index);
        // Widening a NaN need not keep its bits.
        return Float.isNaN(x) ? nan(bits < 0, bits >>> dropped) : code;
    }

    short encode(double x, Options options, long index) {
        options.checkForFloats();
        long seed = options.drawSeed();
        long bits = Double.doubleToRawLongBits(x);
        boolean negative = bits < 0;
        if (Double.isNaN(x)) {
            return nan(negative, (int) (bits >>> (DOUBLE_FRACTION_BITS - fractionBits)));
        }
        long magnitude = bits & Long.MAX_VALUE;
        int field = Math.max((int) (magnitude >>> DOUBLE_FRACTION_BITS), 1);
        long significand = magnitude - ((long) (field - 1) << DOUBLE_FRACTION_BITS);

        // Below the normal range the exponent stops falling and the shift grows instead.
        int aboveLowest = field - DOUBLE_BIAS + bias - 1;
        int shift = DOUBLE_FRACTION_BITS - fractionBits + Math.max(-aboveLowest, 0);
        long kept = (Math.max(aboveLowest, 0) << fractionBits) + (significand >>> Math.min(shift, 63));
        // The dropped fraction, from the top bit down. Far below a half, its lowest bit says "not 0".
        long dropped = shift <= 64
                ? significand << (64 - shift)
                : significand >>> Math.min(shift - 64, 63) | Long.signum(significand);
        boolean outward = options.rounding == (negative ? Rounding.DOWN : Rounding.UP);
        boolean roundsUp = switch (options.rounding) {
            case NEAREST_EVEN -> Long.compareUnsigned(dropped, Long.MIN_VALUE - (kept & 1)) > 0;
            case NEAREST_AWAY -> dropped < 0;
            case ODD -> dropped != 0 && kept % 2 == 0;
            case STOCHASTIC -> (dropped >>> 48) + noise(seed, index) > 0xffff;
            default -> dropped != 0 && outward;
        };
        boolean inward = switch (options.rounding) {
            case NEAREST_EVEN, NEAREST_AWAY, STOCHASTIC -> false;
            default -> !outward && Double.isFinite(x);
        };
        int limit = inward || options.overflow == Overflow.SATURATE ? infinity() - 1 : infinity();
        return (short) ((negative ? SIGN : 0) | Math.min(roundsUp ? kept + 1 : kept, limit));
    }

    /** A quiet NaN with the low bits of the payload. */
    private short nan(boolean negative, int payload) {
        int quiet = 1 << (fractionBits - 1);
        return (short) ((negative ? SIGN : 0) | infinity() | quiet | payload & (quiet - 1));
    }

    /** The 16 random bits of an element, as docs/stochastic-rounding.md defines them. */
    private static int noise(long seed, long index) {
        long key = seed + 0x9e3779b97f4a7c15L;
        key = (key ^ key >>> 30) * 0xbf58476d1ce4e5b9L;
        key = (key ^ key >>> 27) * 0x94d049bb133111ebL;
        key ^= key >>> 31;
        int page = (int) (index >>> 33);
        int hash = (int) (index >>> 1) * 0x9e3779b9 + (int) key + page * 0x85ebca6b;
        hash = (hash ^ hash >>> 16) * 0x7feb352d ^ (int) (key >>> 32) + page * 0xc2b2ae35;
        hash = (hash ^ hash >>> 15) * 0x846ca68b;
        hash ^= hash >>> 16;
        return (index & 1) == 0 ? hash & 0xffff : hash >>> 16;
    }
}
