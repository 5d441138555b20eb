import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.ShortBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.Scanner;
import java.util.function.IntFunction;
import narrowcast.Bf16;
import narrowcast.DType;
import narrowcast.F16;
import narrowcast.Indexer;
import narrowcast.Narrowcast;
import narrowcast.Options;
import narrowcast.Overflow;
import narrowcast.Quantized;
import narrowcast.Rounding;
import narrowcast.ScaleRule;
import narrowcast.Scheme;
import narrowcast.Values;

/** The Java library's tests. The hard cases come in on standard input, as hexadecimal doubles. */
public final class Tests {
    private static final Options PLAIN = Options.DEFAULT;
    private static final Options RANDOM = PLAIN.rounding(Rounding.STOCHASTIC).seed(7);

    public static void main(String[] arguments) {
        double[] hardCases = new Scanner(System.in).tokens()
                .mapToDouble(bits -> Double.longBitsToDouble(Long.parseUnsignedLong(bits, 16))).toArray();
        check(hardCases.length > 0);
        scalarsAreRusts(DType.BF16, hardCases);
        scalarsAreRusts(DType.F16, hardCases);
        everyKindOfBuffer();
        largeArraysGiveTheBitsOfOneCall();
        indexer();
        indexerHasJavaCppsMethods();
        withoutASeedEachCallDrawsOne();
        singleValuesTakeASeedsBitsInTurn();
        sumsAndQuantization();
        badInput();
    }

    private static void check(boolean holds) {
        if (!holds) {
            throw new AssertionError();
        }
    }

    private static void fails(Class<? extends Throwable> kind, Runnable call) {
        try {
            call.run();
        } catch (RuntimeException error) {
            if (kind.isInstance(error)) {
                return;
            }
            throw error;
        }
        throw new AssertionError("no " + kind);
    }

    private static float[] noise(int count) {
        float[] values = new float[count];
        Random random = new Random(count);
        for (int i = 0; i < count; i++) {
            values[i] = random.nextFloat() - 0.5f;
        }
        return values;
    }

    private static void scalarsAreRusts(DType type, double[] hardCases) {
        boolean isBf16 = type == DType.BF16;
        short[] codes = new short[1 << 16];
        for (int i = 0; i < codes.length; i++) {
            codes[i] = (short) i;
        }
        float[] exact = new float[codes.length];
        Narrowcast.cast(codes, exact, type);
        // Each code, each tie between two with its neighbours, and any bits.
        double[] doubles = Arrays.copyOf(hardCases, hardCases.length + 5 * codes.length);
        float[] floats = new float[5 * codes.length];
        Random random = new Random(1);
        for (int i = 0; i < codes.length; i++) {
            float decoded = isBf16 ? Bf16.toFloat(codes[i]) : F16.toFloat(codes[i]);
            check(Float.floatToRawIntBits(decoded) == Float.floatToRawIntBits(exact[i]));
            double tie = ((double) exact[i] + exact[(i + 1) % codes.length]) / 2;
            double[] wide = {
                decoded, tie, Math.nextUp(tie), Math.nextDown(tie), Double.longBitsToDouble(random.nextLong()),
            };
            float near = (float) tie;
            float[] narrow = {
                decoded, near, Math.nextUp(near), Math.nextDown(near), Float.intBitsToFloat(random.nextInt()),
            };
            System.arraycopy(wide, 0, doubles, hardCases.length + 5 * i, 5);
            System.arraycopy(narrow, 0, floats, 5 * i, 5);
        }
        for (Rounding rounding : Rounding.values()) {
            for (Overflow overflow : List.of(Overflow.STANDARD, Overflow.SATURATE)) {
                long first = (1L << 33) - 1000;
                boolean isRandom = rounding == Rounding.STOCHASTIC;
                Options how = (isRandom ? RANDOM.offset(first) : PLAIN.rounding(rounding)).overflow(overflow);
                short[] expected = new short[doubles.length];
                Narrowcast.cast(Values.of(doubles), Values.of(expected, type), how);
                for (int i = 0; i < doubles.length; i++) {
                    Options own = isRandom ? how.offset(first + i) : how;
                    check(expected[i] == (isBf16 ? Bf16.fromDouble(doubles[i], own) : F16.fromDouble(doubles[i], own)));
                }
                Narrowcast.cast(Values.of(floats), Values.of(ShortBuffer.wrap(expected, 0, floats.length), type), how);
                for (int i = 0; i < floats.length; i++) {
                    Options own = isRandom ? how.offset(first + i) : how;
                    check(expected[i] == (isBf16 ? Bf16.fromFloat(floats[i], own) : F16.fromFloat(floats[i], own)));
                }
            }
        }
    }

    private static void everyKindOfBuffer() {
        List<FloatBuffer> sources = new ArrayList<>(List.of(FloatBuffer.allocate(9).position(3).slice()));
        List<ShortBuffer> targets = new ArrayList<>(List.of(ShortBuffer.allocate(9).position(3).slice()));
        for (IntFunction<ByteBuffer> make : List.<IntFunction<ByteBuffer>>of(
                ByteBuffer::allocate, ByteBuffer::allocateDirect)) {
            for (ByteOrder order : List.of(ByteOrder.BIG_ENDIAN, ByteOrder.LITTLE_ENDIAN)) {
                sources.add(make.apply(25).position(1).order(order).asFloatBuffer());
                targets.add(make.apply(13).position(1).order(order).asShortBuffer());
                ByteBuffer bytes = make.apply(7).order(order).position(1);
                Narrowcast.cast(Values.of(1f, -2f, 3f), Values.of(bytes, DType.BF16), PLAIN);
                check(bytes.getShort(3) == (short) 0xc000 && Indexer.of(bytes, DType.BF16).get(2) == 3);
                check(Narrowcast.sum(Values.of(bytes.asReadOnlyBuffer().order(order), DType.BF16)) == 2);
            }
        }
        for (FloatBuffer writable : sources) {
            writable.put(0, new float[] {9, 1, -2, 0.1f, 9, 9}).position(1).limit(4);
            for (FloatBuffer source : List.of(writable, writable.asReadOnlyBuffer())) {
                for (ShortBuffer target : targets) {
                    target.clear().put(0, new short[] {7, 7, 7, 7, 7, 7}).position(2).limit(5);
                    Narrowcast.cast(source, target, DType.F16);
                    check(source.position() == 1 && target.position() == 2);
                    check(Narrowcast.toFloatBuffer(target, DType.F16).get(1) == -2);
                    check(Narrowcast.toShortBuffer(source, DType.F16).equals(target));
                    check(target.clear().equals(ShortBuffer.wrap(new short[] {7, 7, 0x3c00, -0x4000, 0x2e66, 7})));
                }
                check(Narrowcast.toShortBuffer(source, DType.BF16).isDirect() == source.isDirect());
            }
        }
    }

    /** Arrays of this size are worked on in pieces, or copied. */
    private static void largeArraysGiveTheBitsOfOneCall() {
        int count = 4_400_000;
        float[] heap = noise(count);
        FloatBuffer direct = ByteBuffer.allocateDirect(4 * count).order(ByteOrder.nativeOrder()).asFloatBuffer();
        direct.put(0, heap);
        ShortBuffer[] halves = {ShortBuffer.allocate(count), ByteBuffer.allocateDirect(2 * count).asShortBuffer()};
        FloatBuffer[] floats = {FloatBuffer.wrap(heap), direct};
        float[] sums = new float[2];
        for (int i = 0; i < 2; i++) {
            Narrowcast.cast(Values.of(floats[i]), Values.of(halves[i], DType.BF16), RANDOM);
            sums[i] = Narrowcast.sum(Values.of(floats[i]));
            Values low = Values.of(floats[i].slice(0, count - 1));
            Narrowcast.multiply(low, Values.of(floats[i].slice(5, 1)), 3, Values.of(floats[i].slice(1, count - 1)),
                    PLAIN);
        }
        check(halves[0].equals(halves[1]) && sums[0] == sums[1] && floats[0].equals(floats[1]));
        for (FloatBuffer buffer : floats) {
            Quantized codes = Narrowcast.quantize(Values.of(buffer), Scheme.NVFP4, PLAIN);
            Narrowcast.dequantize(codes, Values.of(buffer), PLAIN);
        }
        check(floats[0].equals(floats[1]) && Arrays.mismatch(heap, new float[count]) >= 0);
    }

    private static void indexer() {
        ShortBuffer buffer = ShortBuffer.allocate(13).position(1);
        Indexer matrix = Indexer.of(buffer, DType.BF16, 2, 6);
        matrix.put(new long[] {0, 2}, 0.1f).rounding(Rounding.TOWARD_ZERO).put(0, 1, 1.0078f);
        check(matrix.buffer().get(3) == 0x3dcd && matrix.get(0, 1) == 1);
        matrix.put(1, new float[] {9, 1, 2, 3, 4, 5, 6}, 1, 6);
        check(matrix.get(1) == 1 && matrix.getDouble(1, 5) == 6);
        matrix.putDouble(new long[] {}, Double.longBitsToDouble(0x3ff0100000001000L));
        check(buffer.get(1) == 0x3f81);

        float[] picked = new float[4];
        long[][] slab = {{1, 0}, {1, 3}, {1, 2}, {1, 2}};
        matrix.hyperslab(slab[0], slab[1], slab[2], slab[3]).get(0, 0, picked);
        check(matrix.size(1) == 6 && matrix.strides()[0] == 6);
        check(Arrays.equals(picked, new float[] {1, 2, 4, 5}));
        Indexer.of(buffer, DType.BF16, new long[] {6, 2}, new long[] {1, 6}).get(new long[] {3, 1}, picked, 1, 3);
        check(Arrays.equals(picked, new float[] {1, 4, 0, 5}));
        check(Indexer.of(buffer, DType.BF16, 2, 3, 2).put(1, 2, 0, 8).get(1, 2) == 8);

        fails(IndexOutOfBoundsException.class, () -> matrix.get(0, 6));
        fails(IndexOutOfBoundsException.class, () -> matrix.get(-1));
        fails(IndexOutOfBoundsException.class, () -> matrix.get(0, 0, 0));
        fails(IndexOutOfBoundsException.class, () -> matrix.get(0, 1L << 32));
        fails(IndexOutOfBoundsException.class, () -> matrix.put(new long[] {1, 5}, new float[] {0, 0}));
        fails(IndexOutOfBoundsException.class, () -> matrix.hyperslab(slab[0], slab[1], slab[1], slab[3]));
        fails(IllegalArgumentException.class, () -> Indexer.of(buffer, DType.BF16, 13));
        fails(IllegalArgumentException.class, () -> Indexer.of(buffer, DType.BF16, 1L << 32, 1L << 32));
        fails(IllegalArgumentException.class, () -> Indexer.of(buffer, DType.F32));
        check(matrix.get(1, 5) == 6);

        // Padded rows that are long enough for native calls, against one element at a time.
        float[] values = noise(900);
        ShortBuffer[] words = {ShortBuffer.allocate(1000), ShortBuffer.allocate(1000)};
        long[] sizes = {3, 300};
        long[] strides = {310, 1};
        Indexer.of(words[0], DType.F16, sizes, strides).options(RANDOM).put(new long[] {0, 250}, values, 250, 650);
        Indexer single = Indexer.of(words[1], DType.F16, sizes, strides).options(RANDOM);
        for (int i = 250; i < 900; i++) {
            single.put(i / 300, i % 300, values[i]);
        }
        check(words[0].equals(words[1]));
        single.get(new long[] {}, values);
        check(values[899] == single.get(2, 299));
    }

    private static void indexerHasJavaCppsMethods() {
        short[] array = new short[8];
        Indexer closed;
        try (Indexer matrix = Indexer.of(array, DType.BF16, new long[] {2, 3}, new long[] {4, 1})) {
            closed = matrix;
            matrix.put(0, 1f, 2f).put(0, 2, 3f, 4f).put(new long[] {1, 1}, 5f, 6f);
            check(matrix.rank() == 2 && matrix.stride(0) == 4 && matrix.array() == array);
            check(matrix.index(1) == 4 && matrix.index(1, 2) == 6);
            fails(IndexOutOfBoundsException.class, () -> matrix.index(0, 3));
        }
        check(Arrays.equals(array, new short[] {0x3f80, 0x4000, 0x4040, 0, 0x4080, 0x40a0, 0x40c0, 0}));
        closed.release();
        fails(IllegalStateException.class, () -> closed.get(0));
        fails(IllegalStateException.class, () -> closed.put(0, 1f, 2f));
        Indexer tail = Indexer.of(ShortBuffer.wrap(array).position(4), DType.BF16);
        check(tail.array() == null && tail.buffer().get((int) tail.index(1)) == 0x40a0 && Indexer.VALUE_BYTES == 2);
    }

    private static void singleValuesTakeASeedsBitsInTurn() {
        float[] values = new float[1000];
        Arrays.fill(values, 1 + 0x1p-9f);
        short[] expected = new short[values.length];
        Narrowcast.cast(Values.of(values), Values.of(expected, DType.BF16), RANDOM);
        Options seeded = RANDOM.seed(7);
        Indexer cell = Indexer.of(new short[1], DType.BF16).options(seeded);
        Indexer fixed = Indexer.of(new short[values.length], DType.BF16).options(seeded.offset(0));
        int roundedUp = 0;
        for (int i = 0; i < values.length; i++) {
            check(expected[i] == (i % 2 == 0 ? Bf16.fromFloat(values[i], seeded) : Bf16.fromDouble(values[i], seeded)));
            check(expected[i] == cell.put(0, values[i]).array()[0]);
            fixed.put(values.length - 1 - i, values[i]);
            roundedUp += expected[i] - 0x3f80;
        }
        check(Math.abs(roundedUp - 250) < 50 && Arrays.equals(fixed.array(), expected));
    }

    private static void withoutASeedEachCallDrawsOne() {
        Options unseeded = PLAIN.rounding(Rounding.STOCHASTIC);
        short[][] halves = new short[4][1000];
        float[] values = noise(1000);
        for (int i = 0; i < 2; i++) {
            Narrowcast.cast(Values.of(values), Values.of(halves[i], DType.BF16), unseeded);
            for (int j = 0; j < values.length; j++) {
                halves[2 + i][j] = Bf16.fromFloat(values[j], unseeded);
            }
        }
        check(!Arrays.equals(halves[0], halves[1]) && !Arrays.equals(halves[2], halves[3]));
    }

    private static void sumsAndQuantization() {
        check(Narrowcast.sum(Values.of(new double[] {1e300, 1, -1e300})) == 1);
        check(Narrowcast.sum(Values.of(1e30f, 1f, -1e30f)) == 1);
        float[] results = new float[2];
        Narrowcast.vecdot(Values.of(1f, 2f, 3f, 4f), Values.of(10f, 1f), Values.of(results), PLAIN);
        check(Arrays.equals(results, new float[] {12, 34}));
        Narrowcast.mean(Values.of(1f, 2f), Values.of(FloatBuffer.wrap(results, 1, 1)), PLAIN);
        check(results[1] == 1.5f);
        byte[] pixels = {-1, 64};
        Values image = Values.of(pixels, DType.U8);
        Narrowcast.multiply(image, image, 1f / 255, image, PLAIN);
        check(Arrays.equals(pixels, new byte[] {-1, 16}));

        float[] weights = noise(512);
        for (Scheme scheme : Scheme.values()) {
            Quantized codes = Narrowcast.quantize(Values.of(weights), scheme, PLAIN, 2, 256);
            ByteBuffer stored = ByteBuffer.allocate(codes.codes().limit()).put(codes.codes()).flip();
            float[] decoded = new float[512];
            Narrowcast.dequantize(new Quantized(scheme, codes.shape(), stored, codes.scales(), codes.globalScale()),
                    Values.of(decoded), PLAIN);
            double allowed = scheme == Scheme.Q2_K || scheme == Scheme.Q3_K ? 0.26 : 0.13;
            for (int i = 0; i < 512; i++) {
                check(Math.abs(decoded[i] - weights[i]) < allowed);
            }
        }
        float[] importance = new float[512];
        importance[3] = 1;
        float[] favoured = new float[512];
        Narrowcast.dequantize(Narrowcast.quantizeWeighted(Values.of(weights), importance, Scheme.Q4_1, PLAIN),
                Values.of(favoured), PLAIN);
        check(Math.abs(favoured[3] - weights[3]) < 1e-3);
        fails(IllegalArgumentException.class,
                () -> Narrowcast.quantizeWeighted(Values.of(weights), importance, Scheme.Q4_1, PLAIN, 2, 256));
        Options floor = PLAIN.scaleRule(ScaleRule.FLOOR);
        Quantized codes = Narrowcast.quantize(Values.of(7.9f, 1f), Scheme.MXFP4, floor);
        check(codes.codes().get() == 0x27 && codes.scales().get() == 127);
        fails(IllegalArgumentException.class, () -> Narrowcast.quantize(Values.of(weights), Scheme.NVFP4, floor));
    }

    private static void badInput() {
        short[] words = {7, 7};
        Values two = Values.of(1f, 2f);
        Values target = Values.of(words, DType.F16);
        List<Runnable> calls = List.of(
                () -> Narrowcast.cast(new float[3], words, DType.F16),
                () -> Narrowcast.cast(new float[2], words, DType.F32),
                () -> Narrowcast.cast(two, target, PLAIN.overflow(Overflow.WRAP)),
                () -> Narrowcast.cast(two, target, PLAIN.seed(0)),
                () -> Narrowcast.cast(two, target, PLAIN.offset(1)),
                () -> Narrowcast.cast(two, target, PLAIN.scaleRule(ScaleRule.BEST)),
                () -> Narrowcast.quantize(two, Scheme.MXFP8, PLAIN.overflow(Overflow.SATURATE)),
                () -> Narrowcast.dequantize(Narrowcast.quantize(two, Scheme.MXFP8, PLAIN), target, RANDOM),
                () -> Bf16.fromFloat(1, PLAIN.seed(3)),
                () -> Indexer.of(words, DType.F16).options(PLAIN.scaleRule(ScaleRule.BEST)).put(0, 1f),
                () -> Values.of(new byte[3], DType.F16),
                () -> Narrowcast.multiply(two, Values.of(new float[3]), 1, target, PLAIN),
                () -> Narrowcast.sum(two, target, PLAIN),
                () -> Narrowcast.vecdot(two, two, target, PLAIN),
                () -> Narrowcast.quantize(two, Scheme.MXFP8, PLAIN, 2, 2),
                () -> Narrowcast.quantize(two, Scheme.MXFP8, PLAIN, -1, -2),
                () -> Narrowcast.quantize(Values.of(new double[2]), Scheme.MXFP8, PLAIN),
                () -> Narrowcast.dequantize(Narrowcast.quantize(Values.of(1f), Scheme.MXFP8, PLAIN), target, PLAIN),
                () -> new Quantized(Scheme.MXFP8, new long[] {64}, ByteBuffer.allocate(2), ByteBuffer.allocate(2), 1));
        calls.forEach(call -> fails(IllegalArgumentException.class, call));
        fails(NullPointerException.class, () -> Narrowcast.cast(two, target, (Options) null));
        fails(NullPointerException.class, () -> Narrowcast.cast(new float[2], words, null));
        fails(ReadOnlyBufferException.class,
                () -> Narrowcast.cast(FloatBuffer.allocate(2), ShortBuffer.wrap(words).asReadOnlyBuffer(), DType.F16));
        check(Arrays.equals(words, new short[] {7, 7}));
        Narrowcast.cast(ByteBuffer.allocateDirect(0).asFloatBuffer(), ShortBuffer.allocate(0), DType.F16);
    }
}
