package narrowcast;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.ShortBuffer;
import java.util.Arrays;

/**
 * Operations on whole arrays and buffers.
 *
 * <p>A buffer is used from its position to its limit, and its position does not move. An output may
 * overlap its inputs. The memory of a direct buffer must not be freed while a call uses it.
 *
 * <p>Each method says when it throws an IllegalArgumentException, and nothing is then written. A cast
 * or a product also throws that exception for {@link Overflow#WRAP} with a float output. An output
 * that is read-only throws a ReadOnlyBufferException.
 *
 * <p>Casts among F32, F16 and BF16 run wherever Java does. All else throws an UnsatisfiedLinkError if the
 * jar has no native library that loads on this machine.
 */
public final class Narrowcast {
    private Narrowcast() {
    }

    /**
     * Rounds floats to a 16-bit type, to nearest-even.
     *
     * @throws IllegalArgumentException if the numbers of elements differ, or the type does not have 16 bits
     */
    public static void cast(FloatBuffer source, ShortBuffer target, DType to) {
        cast(Values.of(source), Values.of(target, to), Options.DEFAULT);
    }

    /**
     * Widens a 16-bit type to floats.
     *
     * @throws IllegalArgumentException if the numbers of elements differ, or the type does not have 16 bits
     */
    public static void cast(ShortBuffer source, FloatBuffer target, DType from) {
        cast(Values.of(source, from), Values.of(target), Options.DEFAULT);
    }

    /**
     * Rounds floats to a 16-bit type, to nearest-even.
     *
     * <pre>{@code
     * short[] halves = new short[1];
     * Narrowcast.cast(new float[] {0.1f}, halves, DType.F16);
     * assert halves[0] == 0x2e66;
     * }</pre>
     *
     * @throws IllegalArgumentException if the lengths differ, or the type does not have 16 bits
     */
    public static void cast(float[] source, short[] target, DType to) {
        cast(FloatBuffer.wrap(source), ShortBuffer.wrap(target), to);
    }

    /**
     * Widens a 16-bit type to floats.
     *
     * @throws IllegalArgumentException if the lengths differ, or the type does not have 16 bits
     */
    public static void cast(short[] source, float[] target, DType from) {
        cast(ShortBuffer.wrap(source), FloatBuffer.wrap(target), from);
    }

    /**
     * Casts any type to any other, rounding once.
     *
     * <pre>{@code
     * byte[] codes = new byte[1];
     * Options clamping = Options.DEFAULT.overflow(Overflow.SATURATE);
     * Narrowcast.cast(Values.of(1000f), Values.of(codes, DType.E4M3), clamping);
     * assert codes[0] == 0x7e;
     * }</pre>
     *
     * @throws IllegalArgumentException if the numbers of elements differ
     */
    public static void cast(Values source, Values target, Options options) {
        require(source.count() == target.count(), source, target.count());
        if (!Native.isLoaded() && PortableCast.takes(source.type) && PortableCast.takes(target.type)) {
            PortableCast.cast(source, target, options);
        } else {
            Native.call(Native.CAST, options, Native.NO_SHAPE, 0, 1, source, target);
        }
    }

    /**
     * Rounds floats into a new buffer, which is direct if the source is.
     *
     * @throws IllegalArgumentException if the type does not have 16 bits, or a direct result would exceed 2
     *     GiB
     */
    public static ShortBuffer toShortBuffer(FloatBuffer source, DType to) {
        int count = source.remaining();
        ShortBuffer target =
                source.isDirect() ? direct(count, Short.BYTES).asShortBuffer() : ShortBuffer.allocate(count);
        cast(source, target, to);
        return target;
    }

    /**
     * Widens a 16-bit type into a new buffer, which is direct if the source is.
     *
     * @throws IllegalArgumentException if the type does not have 16 bits, or a direct result would exceed 2
     *     GiB
     */
    public static FloatBuffer toFloatBuffer(ShortBuffer source, DType from) {
        int count = source.remaining();
        FloatBuffer target =
                source.isDirect() ? direct(count, Float.BYTES).asFloatBuffer() : FloatBuffer.allocate(count);
        cast(source, target, from);
        return target;
    }

    /**
     * Writes {@code a * b * scale}. Each factor has as many elements as the target, or one.
     *
     * <pre>{@code
     * byte[] pixels = {100, 50};
     * Values image = Values.of(pixels, DType.U8);
     * Narrowcast.multiply(image, Values.of(51f), 1f / 255, image, Options.DEFAULT);
     * assert pixels[0] == 20 && pixels[1] == 10;
     * }</pre>
     *
     * @throws IllegalArgumentException if a factor has another number of elements, or the scale is not finite
     */
    public static void multiply(Values a, Values b, float scale, Values target, Options options) {
        for (Values factor : new Values[] {a, b}) {
            require(factor.count() == 1 || factor.count() == target.count(), factor, target.count());
        }
        Native.call(Native.MULTIPLY, options, Native.NO_SHAPE, 0, scale, a, b, target);
    }

    /**
     * The exact sum, rounded once to a float.
     *
     * <pre>{@code
     * assert Narrowcast.sum(Values.of(1e30f, 1f, -1e30f)) == 1;
     * }</pre>
     */
    public static float sum(Values source) {
        float[] result = {0};
        sum(source, Values.of(result), Options.DEFAULT);
        return result[0];
    }

    /**
     * Writes the exact sum, rounded once, to a target with one element.
     *
     * @throws IllegalArgumentException if the target does not have one element, or the options wrap
     */
    public static void sum(Values source, Values target, Options options) {
        require(target.count() == 1, target, 1);
        Native.call(Native.SUM, options, Native.NO_SHAPE, 0, 1, source, target);
    }

    /**
     * Writes the exact mean, rounded once, to a target with one element.
     *
     * @throws IllegalArgumentException if the target does not have one element, or the options wrap
     */
    public static void mean(Values source, Values target, Options options) {
        require(target.count() == 1, target, 1);
        Native.call(Native.MEAN, options, Native.NO_SHAPE, 0, 1, source, target);
    }

    /**
     * Writes the exact dot product of each row with the vector. The target has one for each row.
     *
     * <pre>{@code
     * float[] scores = new float[2];
     * Narrowcast.vecdot(Values.of(1f, 2f, 3f, 4f), Values.of(10f, 1f), Values.of(scores), Options.DEFAULT);
     * assert scores[0] == 12 && scores[1] == 34;
     * }</pre>
     *
     * @throws IllegalArgumentException if the rows do not have {@code target.count() * vector.count()}
     *     elements, or the options wrap
     */
    public static void vecdot(Values rows, Values vector, Values target, Options options) {
        long[] shape = {target.count(), vector.count()};
        requireShape(rows, shape);
        Native.call(Native.VECDOT, options, shape, 0, 1, rows, vector, target);
    }

    /**
     * Quantizes F32, BF16 or F16 in a row-major shape. Without a shape, the source is a vector.
     *
     * <pre>{@code
     * float[] values = {-2.375f, -0.625f};
     * Quantized quantized = Narrowcast.quantize(Values.of(values), Scheme.MXFP4, Options.DEFAULT);
     * Narrowcast.dequantize(quantized, Values.of(values), Options.DEFAULT);
     * assert values[0] == -2 && values[1] == -0.5f;
     * }</pre>
     *
     * @throws IllegalArgumentException if the source has another type or another number of elements than the
     *     shape, if the shape or the scale rule does not suit the scheme, or if the codes would exceed 2 GiB
     */
    public static Quantized quantize(Values source, Scheme scheme, Options options, long... shape) {
        return quantize(scheme, options, shape, source);
    }

    /**
     * As {@link #quantize(Values, Scheme, Options, long...)}, with a weight for each column. The scales
     * minimise the weighted squared error.
     *
     * @throws IllegalArgumentException also if the importance has another length than the last axis, if a
     *     weight is negative or not finite, or if the scale rule cannot be {@link ScaleRule#BEST}
     */
    public static Quantized quantizeWeighted(
            Values source, float[] importance, Scheme scheme, Options options, long... shape) {
        return quantize(scheme, options, shape, source, Values.of(importance));
    }

    /** The inputs are the source and any importance. */
    private static Quantized quantize(Scheme scheme, Options options, long[] shape, Values... inputs) {
        Values source = inputs[0];
        long[] lengths = shape.length == 0 ? new long[] {source.count()} : shape.clone();
        long[] sizes = Native.sizes(scheme, lengths);
        requireShape(source, lengths);
        ByteBuffer codes = direct(sizes[0], 1);
        ByteBuffer scales = direct(sizes[1], 1);
        Values[] operands = Arrays.copyOf(inputs, inputs.length + 2);
        operands[inputs.length] = bytes(codes);
        operands[inputs.length + 1] = bytes(scales);
        float globalScale = Native.call(Native.QUANTIZE, options, lengths, scheme.code(), 1, operands);
        return new Quantized(scheme, lengths, codes, scales, globalScale);
    }

    /**
     * Decodes to a float type, to nearest-even.
     *
     * @throws IllegalArgumentException if the target is not F64, F32, BF16 or F16, if it has another number
     *     of elements than the source's shape, or if NVFP4's global scale is not positive and finite
     */
    public static void dequantize(Quantized source, Values target, Options options) {
        requireShape(target, source.shape());
        Native.call(Native.DEQUANTIZE, options, source.shape(), source.scheme().code(), source.globalScale(),
                bytes(source.codes()), bytes(source.scales()), target);
    }

    private static Values bytes(Buffer buffer) {
        return Values.of(buffer, DType.U8);
    }

    private static ByteBuffer direct(long count, int width) {
        if (count * width > Integer.MAX_VALUE) {
            throw new IllegalArgumentException("the result exceeds a buffer's 2 GiB; work on it in parts");
        }
        return ByteBuffer.allocateDirect((int) count * width).order(ByteOrder.nativeOrder());
    }

    private static void requireShape(Values values, long[] shape) {
        // A double is exact far beyond any buffer's size, and cannot wrap around.
        double count = Arrays.stream(shape).asDoubleStream().reduce(1, (a, b) -> a * b);
        if (values.count() != count) {
            throw new IllegalArgumentException(
                    values.count() + " elements do not have the shape " + Arrays.toString(shape));
        }
    }

    private static void require(boolean fits, Values values, long count) {
        if (!fits) {
            throw new IllegalArgumentException(
                    "there are " + values.count() + " elements of " + values.type + " where " + count
                    + " are needed; check the buffers' positions and limits");
        }
    }
}
