package narrowcast;

import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.ShortBuffer;
import java.util.Objects;

/**
 * A buffer of BF16 or F16 as an array of any rank, whose elements are read and written as floats.
 *
 * <p>Indices that are left out at the end count as 0. One element costs no native call.
 *
 * <p>Every {@code get} and {@code put} throws an IndexOutOfBoundsException for an index beyond its
 * axis, for more indices than axes, and for a run that passes the end of the indexer or of the
 * array. A {@code put} throws a ReadOnlyBufferException if the buffer is read-only, and an
 * IllegalArgumentException if the options wrap or have no effect. Nothing is then written.
 *
 * <pre>{@code
 * Indexer matrix = Indexer.of(new short[6], DType.BF16, 2, 3);
 * matrix.put(1, 2, 257f);
 * assert matrix.get(1, 2) == 256;
 * }</pre>
 */
public final class Indexer implements AutoCloseable {
    /** The bytes of one element. */
    public static final int VALUE_BYTES = Short.BYTES;

    /** From this many elements on, a native call is quicker than a loop. */
    private static final int LEAST_NATIVE_RUN = 128;

    /** What an indexer was made from. The words are the buffer's, from the index {@code start} on. */
    private record Memory(short[] array, ShortBuffer buffer, int start, ShortBuffer words) {
        Memory(short[] array, ShortBuffer buffer) {
            this(array, buffer, buffer.position(), buffer.slice());
        }
    }

    /** Null once it is released. */
    private Memory memory;
    private final DType type;
    private final Codec codec;
    private final Shape shape;
    private final Options options;

    private Indexer(Memory memory, DType type, Shape shape, Options options) {
        this.memory = memory;
        this.type = type;
        this.codec = Codec.of(type);
        this.shape = shape;
        this.options = options;
    }

    /** Null strides are row-major. */
    private static Indexer of(Memory memory, DType type, long[] sizes, long[] strides) {
        int count = memory.words.limit();
        long[] lengths = sizes.length == 0 && strides == null ? new long[] {count} : sizes.clone();
        return new Indexer(memory, type, Shape.of(lengths, strides, count), Options.DEFAULT);
    }

    /**
     * Row-major elements from the buffer's position on. Without sizes, a vector up to its limit.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if a size is negative, or if there are
     *     too few elements for the sizes
     */
    public static Indexer of(ShortBuffer buffer, DType type, long... sizes) {
        return of(new Memory(null, buffer), type, sizes, null);
    }

    /**
     * Elements that lie so many 16-bit words apart along each axis.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if an axis lacks a size and a stride
     *     of 0 or more, or if an element lies beyond the buffer
     */
    public static Indexer of(ShortBuffer buffer, DType type, long[] sizes, long[] strides) {
        return of(new Memory(null, buffer), type, sizes, strides.clone());
    }

    /**
     * Row-major elements in an array.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if a size is negative, or if there are
     *     too few elements for the sizes
     */
    public static Indexer of(short[] array, DType type, long... sizes) {
        return of(new Memory(array, ShortBuffer.wrap(array)), type, sizes, null);
    }

    /**
     * Elements with strides in an array.
     *
     * @throws IllegalArgumentException as for a buffer with strides
     */
    public static Indexer of(short[] array, DType type, long[] sizes, long[] strides) {
        return of(new Memory(array, ShortBuffer.wrap(array)), type, sizes, strides.clone());
    }

    /**
     * Row-major elements in bytes, in the buffer's byte order.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if a size is negative, or if there are
     *     too few elements for the sizes
     */
    public static Indexer of(ByteBuffer buffer, DType type, long... sizes) {
        return of(buffer.asShortBuffer(), type, sizes);
    }

    /**
     * The same elements, written with these options. The values that the new indexer writes take a seed's
     * random bits in turn. If the options also have an offset, random bits go by the row-major index instead.
     */
    public Indexer options(Options how) {
        return new Indexer(memory(), type, shape, how.restarted());
    }

    /** The same elements, written in this mode. */
    public Indexer rounding(Rounding mode) {
        return options(options.rounding(mode));
    }

    /**
     * Selects {@code count} blocks along each axis. Its index {@code c} is this indexer's
     * {@code offset + step * (c / block) + c % block}.
     *
     * @throws IllegalArgumentException if an array does not have one entry for each axis
     * @throws IndexOutOfBoundsException if the blocks do not lie within an axis, or a step, a count or a
     *     block is less than 1
     * @throws IllegalStateException if this indexer is a hyperslab already
     */
    public Indexer hyperslab(long[] offsets, long[] steps, long[] counts, long[] blocks) {
        Shape slab = shape.hyperslab(offsets.clone(), steps.clone(), counts.clone(), blocks.clone());
        return new Indexer(memory(), type, slab, options);
    }

    /** The buffer that it was made from. */
    public ShortBuffer buffer() {
        return memory().buffer;
    }

    /** The array that it was made from, or null if it was made from a buffer. */
    public short[] array() {
        return memory().array;
    }

    /**
     * Where an element lies in {@link #buffer()} and in {@link #array()}.
     *
     * @throws IndexOutOfBoundsException if the indices name no element
     */
    public long index(long... indices) {
        return memory().start + shape.place(indices);
    }

    /**
     * Lets go of the memory, which already holds all that was written. Using this indexer's elements
     * then throws an IllegalStateException. Other indexers of the same memory go on working.
     */
    public void release() {
        memory = null;
    }

    /** Calls {@link #release()}. */
    @Override
    public void close() {
        release();
    }

    /** The number of axes. */
    public int rank() {
        return shape.sizes().length;
    }

    /** The length of each axis. */
    public long[] sizes() {
        return shape.sizes().clone();
    }

    /**
     * The length of one axis.
     *
     * @throws IndexOutOfBoundsException if there is no such axis
     */
    public long size(int axis) {
        return shape.sizes()[axis];
    }

    /** The 16-bit words between neighbours along each axis; in a hyperslab, within a block. */
    public long[] strides() {
        return shape.strides().clone();
    }

    /**
     * The stride of one axis.
     *
     * @throws IndexOutOfBoundsException if there is no such axis
     */
    public long stride(int axis) {
        return shape.strides()[axis];
    }

    /** Reads an element. */
    public float get(long i) {
        return codec.decode(words().get(place(1, i, 0, 0)));
    }

    /** Reads an element. */
    public float get(long i, long j) {
        return codec.decode(words().get(place(2, i, j, 0)));
    }

    /** Reads an element. */
    public float get(long i, long j, long k) {
        return codec.decode(words().get(place(3, i, j, k)));
    }

    /** Reads an element. */
    public float get(long... indices) {
        return codec.decode(words().get(shape.place(indices)));
    }

    /** Reads a run of elements, as with an array of indices. */
    public Indexer get(long i, float[] array) {
        return get(new long[] {i}, array);
    }

    /** Reads a run of elements, as with an array of indices. */
    public Indexer get(long i, float[] array, int offset, int length) {
        return get(new long[] {i}, array, offset, length);
    }

    /** Reads a run of elements, as with an array of indices. */
    public Indexer get(long i, long j, float[] array) {
        return get(new long[] {i, j}, array);
    }

    /** Reads a run of elements, as with an array of indices. */
    public Indexer get(long i, long j, float[] array, int offset, int length) {
        return get(new long[] {i, j}, array, offset, length);
    }

    /** Fills an array with the elements from these indices on, in row-major order. */
    public Indexer get(long[] indices, float[] array) {
        return get(indices, array, 0, array.length);
    }

    /** Fills a part of an array with the elements from these indices on, in row-major order. */
    public Indexer get(long[] indices, float[] array, int offset, int length) {
        return transfer(indices, FloatBuffer.wrap(array, offset, length).slice(), false);
    }

    /** Reads an element. */
    public double getDouble(long... indices) {
        return get(indices);
    }

    /** Writes an element. */
    public Indexer put(long i, float x) {
        return store(place(1, i, 0, 0), x, isStochastic() ? shape.number(i) : 0);
    }

    /** Writes an element. */
    public Indexer put(long i, long j, float x) {
        return store(place(2, i, j, 0), x, isStochastic() ? shape.number(i, j) : 0);
    }

    /** Writes an element. */
    public Indexer put(long i, long j, long k, float x) {
        return store(place(3, i, j, k), x, isStochastic() ? shape.number(i, j, k) : 0);
    }

    /** Writes an element. */
    public Indexer put(long[] indices, float x) {
        return store(shape.place(indices), x, shape.number(indices));
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, float... array) {
        return put(new long[] {i}, array);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, float[] array, int offset, int length) {
        return put(new long[] {i}, array, offset, length);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, long j, float... array) {
        return put(new long[] {i, j}, array);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, long j, float[] array, int offset, int length) {
        return put(new long[] {i, j}, array, offset, length);
    }

    /** Writes an array to the elements from these indices on, in row-major order. */
    public Indexer put(long[] indices, float... array) {
        return put(indices, array, 0, array.length);
    }

    /** Writes a part of an array to the elements from these indices on, in row-major order. */
    public Indexer put(long[] indices, float[] array, int offset, int length) {
        return transfer(indices, FloatBuffer.wrap(array, offset, length).slice(), true);
    }

    /** Writes an element, rounding the double once. */
    public Indexer putDouble(long[] indices, double x) {
        words().put(shape.place(indices), codec.encode(x, options, options.advance(shape.number(indices), 1)));
        return this;
    }

    private Memory memory() {
        if (memory == null) {
            throw new IllegalStateException("this indexer has been released; make a new one");
        }
        return memory;
    }

    private ShortBuffer words() {
        return memory().words;
    }

    private boolean isStochastic() {
        return options.rounding == Rounding.STOCHASTIC;
    }

    /** The place of up to three indices, without an array of them. */
    private int place(int given, long i, long j, long k) {
        shape.checkRank(given);
        long place = shape.start() + shape.along(0, i);
        return (int) (place + (given > 1 ? shape.along(1, j) : 0) + (given > 2 ? shape.along(2, k) : 0));
    }

    private Indexer store(int place, float x, long number) {
        words().put(place, codec.encode(x, options, options.advance(number, 1)));
        return this;
    }

    private Indexer transfer(long[] indices, FloatBuffer floats, boolean writes) {
        ShortBuffer words = words();
        shape.place(indices);
        long first = shape.number(indices);
        Objects.checkFromIndexSize(first, floats.limit(), shape.count());
        long stretch = shape.stretch();
        int done = 0;
        while (done < floats.limit()) {
            long number = first + done;
            int place = shape.placeOfNumber(number);
            int length = (int) Math.min(stretch - number % stretch, floats.limit() - done);
            if (length >= LEAST_NATIVE_RUN) {
                Values wide = Values.of(floats.slice(done, length));
                Values narrow = Values.of(words.slice(place, length), type);
                if (writes) {
                    Options how = isStochastic() ? options.offset(options.advance(number, length)) : options;
                    Narrowcast.cast(wide, narrow, how);
                } else {
                    Narrowcast.cast(narrow, wide, Options.DEFAULT);
                }
            } else if (writes) {
                for (int i = 0; i < length; i++) {
                    store(place + i, floats.get(done + i), number + i);
                }
            } else {
                for (int i = 0; i < length; i++) {
                    floats.put(done + i, codec.decode(words.get(place + i)));
                }
            }
            done += length;
        }
        return this;
    }
}
