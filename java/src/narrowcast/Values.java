package narrowcast;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;

/**
 * An array, or a buffer from its position to its limit, with the type of its elements. Nothing is
 * copied, and no operation moves the buffer's position.
 */
public final class Values {
    final Buffer buffer;
    final DType type;
    /** The bytes of one of the buffer's own elements. */
    final int width;
    final ByteOrder order;

    private Values(Buffer buffer, DType type, int width, ByteOrder order) {
        if (width > 1 && width * Byte.SIZE != type.bits()) {
            throw new IllegalArgumentException(
                    type + " has " + type.bits() + " bits, but the buffer's elements have "
                    + width * Byte.SIZE + "; use a buffer of that width, or a ByteBuffer");
        }
        if ((long) buffer.remaining() * width * Byte.SIZE % type.bits() != 0) {
            throw new IllegalArgumentException(
                    buffer.remaining() + " bytes are no whole number of " + type + " values");
        }
        this.buffer = buffer;
        this.type = type;
        this.width = width;
        this.order = order;
        if (buffer instanceof ByteBuffer bytes) {
            // A slice or a copy of bytes forgets their order.
            bytes.order(order);
        }
    }

    /**
     * A buffer whose elements have the type's width, or a ByteBuffer of any type, in the buffer's
     * byte order. It may be on the heap or direct.
     *
     * @throws IllegalArgumentException if the buffer's elements have another width than the type, if a
     *     ByteBuffer holds no whole number of elements, or if the buffer is a CharBuffer
     */
    public static Values of(Buffer buffer, DType type) {
        // A slice keeps the position and the limit that the buffer has now.
        Buffer slice = buffer.slice();
        if (buffer instanceof ByteBuffer bytes) {
            return new Values(slice, type, Byte.BYTES, bytes.order());
        } else if (buffer instanceof ShortBuffer shorts) {
            return new Values(slice, type, Short.BYTES, shorts.order());
        } else if (buffer instanceof IntBuffer ints) {
            return new Values(slice, type, Integer.BYTES, ints.order());
        } else if (buffer instanceof LongBuffer longs) {
            return new Values(slice, type, Long.BYTES, longs.order());
        } else if (buffer instanceof FloatBuffer floats) {
            return new Values(slice, type, Float.BYTES, floats.order());
        } else if (buffer instanceof DoubleBuffer doubles) {
            return new Values(slice, type, Double.BYTES, doubles.order());
        }
        throw new IllegalArgumentException("a CharBuffer holds no numbers; use a ShortBuffer");
    }

    /** A buffer of floats. */
    public static Values of(FloatBuffer buffer) {
        return of(buffer, DType.F32);
    }

    /** An array of floats, or one number. */
    public static Values of(float... array) {
        return of(FloatBuffer.wrap(array));
    }

    /** An array of doubles. */
    public static Values of(double[] array) {
        return of(DoubleBuffer.wrap(array), DType.F64);
    }

    /**
     * An array of a 16-bit type.
     *
     * @throws IllegalArgumentException if the type does not have 16 bits
     */
    public static Values of(short[] array, DType type) {
        return of(ShortBuffer.wrap(array), type);
    }

    /**
     * An array of bytes. A wider type is little-endian in it.
     *
     * @throws IllegalArgumentException if the array holds no whole number of elements
     */
    public static Values of(byte[] array, DType type) {
        return of(ByteBuffer.wrap(array).order(ByteOrder.LITTLE_ENDIAN), type);
    }

    /** The number of elements. */
    public long count() {
        return (long) buffer.remaining() * width * Byte.SIZE / type.bits();
    }

    /**
     * These values where native code can reach them. Java hides the array of a heap buffer that is
     * read-only or a view of bytes, so such a buffer is copied.
     */
    Values reachable() {
        if (buffer.isDirect()) {
            // This throws if the memory has been freed, as that of a closed arena is.
            copy(buffer.slice(0, Math.min(buffer.limit(), 1)), null);
        }
        return buffer.isDirect() || buffer.hasArray() ? this : copied();
    }

    /** These values in a new array. */
    Values copied() {
        return new Values(copy(buffer, null), type, width, width == 1 ? order : ByteOrder.nativeOrder());
    }

    /** The bits of an element of 16 or 32 bits. */
    int bits(int index) {
        if (buffer instanceof FloatBuffer floats) {
            return Float.floatToRawIntBits(floats.get(index));
        } else if (buffer instanceof ShortBuffer shorts) {
            return shorts.get(index);
        } else if (buffer instanceof ByteBuffer bytes) {
            return type.bits() == Short.SIZE ? bytes.getShort(2 * index) : bytes.getInt(4 * index);
        }
        return ((IntBuffer) buffer).get(index);
    }

    /** Writes an element of 16 or 32 bits. */
    void putBits(int index, int bits) {
        if (buffer instanceof FloatBuffer floats) {
            floats.put(index, Float.intBitsToFloat(bits));
        } else if (buffer instanceof ShortBuffer shorts) {
            shorts.put(index, (short) bits);
        } else if (buffer instanceof IntBuffer ints) {
            ints.put(index, bits);
        } else if (type.bits() == Short.SIZE) {
            ((ByteBuffer) buffer).putShort(2 * index, (short) bits);
        } else {
            ((ByteBuffer) buffer).putInt(4 * index, bits);
        }
    }

    /** Copies all of a buffer into another of its kind, or for null into a new one. */
    static Buffer copy(Buffer from, Buffer into) {
        int count = from.limit();
        if (from instanceof ByteBuffer each) {
            return (into == null ? ByteBuffer.allocate(count) : (ByteBuffer) into).put(0, each, 0, count);
        } else if (from instanceof ShortBuffer each) {
            return (into == null ? ShortBuffer.allocate(count) : (ShortBuffer) into).put(0, each, 0, count);
        } else if (from instanceof IntBuffer each) {
            return (into == null ? IntBuffer.allocate(count) : (IntBuffer) into).put(0, each, 0, count);
        } else if (from instanceof LongBuffer each) {
            return (into == null ? LongBuffer.allocate(count) : (LongBuffer) into).put(0, each, 0, count);
        } else if (from instanceof FloatBuffer each) {
            return (into == null ? FloatBuffer.allocate(count) : (FloatBuffer) into).put(0, each, 0, count);
        }
        DoubleBuffer target = into == null ? DoubleBuffer.allocate(count) : (DoubleBuffer) into;
        return target.put(0, (DoubleBuffer) from, 0, count);
    }
}
