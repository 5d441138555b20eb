package narrowcast;

import java.nio.Buffer;
import java.nio.ReadOnlyBufferException;

/** Casts among F32, F16 and BF16 where the native library does not load, with its bits. */
final class PortableCast {
    private static final int QUIET = 1 << 22;

    private PortableCast() {
    }

    static boolean takes(DType type) {
        return type == DType.F32 || type == DType.F16 || type == DType.BF16;
    }

    /** The caller has checked the types and the numbers of elements. */
    static void cast(Values source, Values target, Options options) {
        if (target.buffer.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        options.checkForFloats();
        Values input = mayOverlap(source.buffer, target.buffer) ? source.copied() : source;
        Codec from = source.type == DType.F32 ? null : Codec.of(source.type);
        Codec to = target.type == DType.F32 ? null : Codec.of(target.type);
        boolean saturates = options.overflow == Overflow.SATURATE;
        for (int i = 0, count = (int) source.count(); i < count; i++) {
            int bits = input.bits(i);
            float x = from == null ? Float.intBitsToFloat(bits) : from.decode((short) bits);
            target.putBits(i, to == null ? bitsOf(x, saturates) : to.encode(x, options, options.offset + i));
        }
    }

    private static int bitsOf(float x, boolean saturates) {
        if (saturates && Float.isInfinite(x)) {
            return Float.floatToRawIntBits(Math.copySign(Float.MAX_VALUE, x));
        }
        return Float.floatToRawIntBits(x) | (Float.isNaN(x) ? QUIET : 0);
    }

    /** Java shows neither a direct buffer's address nor the array behind some heap buffers. */
    private static boolean mayOverlap(Buffer a, Buffer b) {
        return a.hasArray() && b.hasArray() ? a.array() == b.array() : a.isDirect() == b.isDirect();
    }
}
