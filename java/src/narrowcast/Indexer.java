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
public final class Indexer {
    /** From this many elements on, a native call is quicker than a loop. */
    private static final int LEAST_NATIVE_RUN = 128;

    private final ShortBuffer original;
    private final ShortBuffer words;
    private final DType type;
    private final Codec codec;
    private final Shape shape;
    private final Options options;

    private Indexer(ShortBuffer original, ShortBuffer words, DType type, Shape shape, Options options) {
        this.original = original;
        this.words = words;
        this.type = type;
        this.codec = Codec.of(type);
        this.shape = shape;
        this.options = Objects.requireNonNull(options, "options");
    }

    /**
     * Row-major elements from the buffer's position on. Without sizes, a vector up to its limit.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if a size is negative, or if there are
     *     too few elements for the sizes
     */
    public static Indexer of(ShortBuffer buffer, DType type, long... sizes) {
        ShortBuffer words = buffer.slice();
        long[] lengths = sizes.length == 0 ? new long[] {words.limit()} : sizes.clone();
        return new Indexer(buffer, words, type, Shape.of(lengths, null, words.limit()), Options.DEFAULT);
    }

    /**
     * Elements that lie so many 16-bit words apart along each axis.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if an axis lacks a size and a stride
     *     of 0 or more, or if an element lies beyond the buffer
     */
    public static Indexer of(ShortBuffer buffer, DType type, long[] sizes, long[] strides) {
        ShortBuffer words = buffer.slice();
        Shape shape = Shape.of(sizes.clone(), strides.clone(), words.limit());
        return new Indexer(buffer, words, type, shape, Options.DEFAULT);
    }

    /**
     * Row-major elements in an array.
     *
     * @throws IllegalArgumentException if the type is not BF16 or F16, if a size is negative, or if there are
     *     too few elements for the sizes
     */
    public static Indexer of(short[] array, DType type, long... sizes) {
        return of(ShortBuffer.wrap(array), type, sizes);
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

    /** The same elements, written with these options. Random bits go by the row-major index. */
    public Indexer options(Options how) {
        return new Indexer(original, words, type, shape, how);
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
        return new Indexer(original, words, type, slab, options);
    }

    /** The buffer that it was made from. */
    public ShortBuffer buffer() {
        return original;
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

    /** Reads an element. */
    public float get(long i) {
        return codec.decode(words.get(place(1, i, 0, 0)));
    }

    /** Reads an element. */
    public float get(long i, long j) {
        return codec.decode(words.get(place(2, i, j, 0)));
    }

    /** Reads an element. */
    public float get(long i, long j, long k) {
        return codec.decode(words.get(place(3, i, j, k)));
    }

    /** Reads an element. */
    public float get(long... indices) {
        return codec.decode(words.get(shape.place(indices)));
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
    public Indexer put(long i, float[] array) {
        return put(new long[] {i}, array);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, float[] array, int offset, int length) {
        return put(new long[] {i}, array, offset, length);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, long j, float[] array) {
        return put(new long[] {i, j}, array);
    }

    /** Writes a run of elements, as with an array of indices. */
    public Indexer put(long i, long j, float[] array, int offset, int length) {
        return put(new long[] {i, j}, array, offset, length);
    }

    /** Writes an array to the elements from these indices on, in row-major order. */
    public Indexer put(long[] indices, float[] array) {
        return put(indices, array, 0, array.length);
    }

    /** Writes a part of an array to the elements from these indices on, in row-major order. */
    public Indexer put(long[] indices, float[] array, int offset, int length) {
        return transfer(indices, FloatBuffer.wrap(array, offset, length).slice(), true);
    }

    /** Writes an element, rounding the double once. */
    public Indexer putDouble(long[] indices, double x) {
        words.put(shape.place(indices), codec.encode(x, options, shape.number(indices)));
        return this;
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
        words.put(place, codec.encode(x, options, number));
        return this;
    }

    private Indexer transfer(long[] indices, FloatBuffer floats, boolean writes) {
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
                Options how = isStochastic() ? options.offset(options.offset + number) : options;
                Narrowcast.cast(writes ? wide : narrow, writes ? narrow : wide, writes ? how : Options.DEFAULT);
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
