package narrowcast;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.Buffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Loads the native library from the jar, and calls it. Callers have checked the operands' sizes. */
final class Native {
    static final int CAST = 0;
    static final int MULTIPLY = 1;
    static final int SUM = 2;
    static final int MEAN = 3;
    static final int VECDOT = 4;
    static final int QUANTIZE = 5;
    static final int DEQUANTIZE = 6;
    static final long[] NO_SHAPE = {};

    private static final int ERROR_MEMORY = 4;
    private static final int ERROR_INTERNAL = 6;

    /** Why the library did not load, or null if it did. */
    private static final String FAILURE = load();

    private Native() {
    }

    static boolean isLoaded() {
        return FAILURE == null;
    }

    private static void requireLoaded() {
        if (!isLoaded()) {
            throw new UnsatisfiedLinkError(FAILURE + ". Only casts among F32, F16 and BF16 work without it");
        }
    }

    private static String load() {
        String system = System.getProperty("os.name").toLowerCase(Locale.ROOT).split(" ")[0];
        String platform = system + "-" + System.getProperty("os.arch").replace("amd64", "x86_64");
        String name = System.mapLibraryName("narrowcast_java");
        try (InputStream library = Native.class.getResourceAsStream(platform + "/" + name)) {
            if (library == null) {
                return "this jar has no native library for " + platform + "; run scripts/build-java there";
            }
            Path copy = Files.createTempFile("narrowcast", name);
            copy.toFile().deleteOnExit();
            try (OutputStream out = Files.newOutputStream(copy)) {
                library.transferTo(out);
            }
            System.load(copy.toAbsolutePath().toString());
            return null;
        } catch (IOException cause) {
            return "cannot unpack the native library (" + cause + "); set java.io.tmpdir to a writable folder";
        } catch (UnsatisfiedLinkError | IllegalCallerException | SecurityException cause) {
            return "cannot load the native library (" + cause + "); allow native access, set java.io.tmpdir to a "
                    + "folder that may hold programs, or run scripts/build-java on this machine";
        }
    }

    /**
     * Runs an operation whose last operand is its output, and gives the global scale. The factor is
     * a product's scale, or the global scale.
     */
    static float call(int operation, Options options, long[] shape, int scheme, float factor, Values... operands) {
        requireLoaded();
        Buffer target = operands[operands.length - 1].buffer;
        if (target.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        Object[] holders = new Object[operands.length];
        long[] descriptions = new long[5 * operands.length];
        Buffer last = target;
        for (int i = 0; i < operands.length; i++) {
            Values values = operands[i].reachable();
            last = values.buffer;
            holders[i] = last.isDirect() ? last : last.array();
            long[] description = {
                values.type.code(),
                last.isDirect() ? 0 : (long) last.arrayOffset() * values.width,
                values.count(),
                values.order != ByteOrder.nativeOrder() && values.type.bits() > Byte.SIZE ? 1 : 0,
                last.isDirect() ? 1 : 0,
            };
            System.arraycopy(description, 0, descriptions, i * description.length, description.length);
        }
        long[] settings = {
            options.rounding.code(), options.overflow.code(), options.drawSeed(), options.offset,
            options.threads, options.scaleRule, scheme, Float.floatToRawIntBits(factor),
        };
        long result = run(operation, holders, descriptions, shape, settings);
        check((int) (result >>> Integer.SIZE));
        if (last != target) {
            Values.copy(last, target);
        }
        return Float.intBitsToFloat((int) result);
    }

    /** The bytes of an array's codes and of its scales. */
    static long[] sizes(Scheme scheme, long[] shape) {
        requireLoaded();
        long[] sizes = new long[2];
        check(quantizedSize(scheme.code(), shape, sizes));
        return sizes;
    }

    private static void check(int status) {
        if (status == ERROR_MEMORY) {
            throw new OutOfMemoryError("narrowcast has no memory for its work");
        } else if (status == ERROR_INTERNAL) {
            throw new IllegalStateException("a fault in narrowcast; please report it. " + message());
        } else if (status != 0) {
            throw new IllegalArgumentException(message());
        }
    }

    private static native long run(
            int operation, Object[] holders, long[] descriptions, long[] shape, long[] settings);

    private static native int quantizedSize(int scheme, long[] shape, long[] sizes);

    private static native String message();
}
