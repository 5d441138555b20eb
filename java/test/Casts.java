import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.zip.CRC32;
import narrowcast.DType;
import narrowcast.Indexer;
import narrowcast.Narrowcast;
import narrowcast.Options;
import narrowcast.Overflow;
import narrowcast.Rounding;
import narrowcast.ScaleRule;
import narrowcast.Values;

/**
 * Prints the outcome of many casts among F32, F16 and BF16, which must be the same with and without the native
 * library. The last line is that of a call which needs the library.
 */
public final class Casts {
    private static final List<DType> TYPES = List.of(DType.F32, DType.F16, DType.BF16);
    private static final Options PLAIN = Options.DEFAULT;
    private static final Options RANDOM = PLAIN.rounding(Rounding.STOCHASTIC).seed(7);

    public static void main(String[] arguments) {
        for (DType from : TYPES) {
            for (DType to : TYPES) {
                everyCodeInEveryMode(from, to);
                everyKindOfMemory(from, to);
            }
        }
        float[] values = new float[1000];
        Arrays.fill(values, 0.1f);
        Indexer indexer = Indexer.of(new short[values.length], DType.F16).options(RANDOM);
        indexer.put(0, values).get(0, values);
        System.out.println(Arrays.hashCode(values));
        try {
            System.out.println(Narrowcast.sum(Values.of(1f, 2f)));
        } catch (UnsatisfiedLinkError error) {
            System.out.println(error.getMessage());
        }
    }

    private static int width(DType type) {
        return type == DType.F32 ? Float.BYTES : Short.BYTES;
    }

    private static void print(String name, ByteBuffer written, Runnable cast) {
        String outcome = "done";
        try {
            cast.run();
        } catch (RuntimeException error) {
            outcome = error.getClass().getName();
        }
        CRC32 checksum = new CRC32();
        checksum.update(written.duplicate().clear());
        System.out.println(name + " " + outcome + " " + checksum.getValue());
    }

    private static void everyCodeInEveryMode(DType from, DType to) {
        // Each 16 bits, alone or as a float's upper half, and then as many random bits.
        int count = 2 << 16;
        ByteBuffer source = noise(ByteBuffer.allocate(count * width(from)));
        for (int code = 0; code < 1 << 16; code++) {
            if (from == DType.F32) {
                source.putInt(code * Float.BYTES, code << 16);
            } else {
                source.putShort(code * Short.BYTES, (short) code);
            }
        }
        List<Options> modes = new ArrayList<>(List.of(RANDOM.offset((1L << 33) - 1000), PLAIN.seed(1),
                PLAIN.offset(1), PLAIN.overflow(Overflow.WRAP), PLAIN.scaleRule(ScaleRule.BEST)));
        for (Rounding rounding : Rounding.values()) {
            Options how = rounding == Rounding.STOCHASTIC ? RANDOM : PLAIN.rounding(rounding);
            modes.addAll(List.of(how, how.overflow(Overflow.SATURATE)));
        }
        for (Options how : modes) {
            ByteBuffer target = ByteBuffer.allocate(count * width(to));
            print(from + " to " + to + " in mode " + modes.indexOf(how), target,
                    () -> Narrowcast.cast(Values.of(source, from), Values.of(target, to), how));
        }
    }

    /** The source and the target overlap, and the target starts later. */
    private static void everyKindOfMemory(DType from, DType to) {
        for (int kind = 0; kind < 24; kind++) {
            ByteBuffer bytes = noise(kind % 2 == 0 ? ByteBuffer.allocate(500) : ByteBuffer.allocateDirect(500));
            ByteOrder order = kind / 2 % 2 == 0 ? ByteOrder.BIG_ENDIAN : ByteOrder.LITTLE_ENDIAN;
            Values source = view(bytes.slice(1, 100 * width(from)).order(order), from, kind / 4 % 3);
            ByteBuffer place = (kind < 12 ? bytes : bytes.asReadOnlyBuffer()).slice(14, 100 * width(to));
            Values target = view(place.order(order), to, kind / 4 % 3);
            print(from + " to " + to + " in memory " + kind, bytes, () -> Narrowcast.cast(source, target, PLAIN));
        }
    }

    private static Values view(ByteBuffer bytes, DType type, int kind) {
        Buffer wide = kind == 1 ? bytes.asFloatBuffer() : bytes.asIntBuffer();
        return Values.of(kind == 0 ? bytes : type == DType.F32 ? wide : bytes.asShortBuffer(), type);
    }

    private static ByteBuffer noise(ByteBuffer buffer) {
        byte[] bytes = new byte[buffer.limit()];
        new Random(1).nextBytes(bytes);
        return buffer.put(0, bytes);
    }
}
