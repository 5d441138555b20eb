package narrowcast;

import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;

/**
 * How an operation rounds and runs. Each method gives a changed copy, as in
 * {@code Options.DEFAULT.rounding(Rounding.STOCHASTIC).seed(7)}.
 *
 * <p>An option that would have no effect, such as a seed without stochastic rounding, makes the
 * operation throw an IllegalArgumentException.
 */
public final class Options {
    /** Nearest-even, standard overflow, the scheme's own scale rule, and the default threads. */
    public static final Options DEFAULT =
            new Options(Rounding.NEAREST_EVEN, Overflow.STANDARD, null, null, 0, 0);

    final Rounding rounding;
    final Overflow overflow;
    /** These two are null until they are set. */
    private final Long seed;
    private final Long givenOffset;
    /** How many single values have taken the seed's random bits, or null if they are not counted. */
    private final AtomicLong taken;
    final long offset;
    final int threads;
    final int scaleRule;
    /** Whether a single value is rounded to nearest-even, with nothing to refuse. */
    final boolean isPlain;

    private Options(
            Rounding rounding, Overflow overflow, Long seed, Long offset, int threads, int scaleRule) {
        this.rounding = Objects.requireNonNull(rounding, "rounding");
        this.overflow = Objects.requireNonNull(overflow, "overflow");
        this.seed = seed;
        this.givenOffset = offset;
        this.taken = seed != null && offset == null ? new AtomicLong() : null;
        this.offset = offset == null ? 0 : offset;
        this.threads = threads;
        this.scaleRule = scaleRule;
        this.isPlain = rounding == Rounding.NEAREST_EVEN && overflow != Overflow.WRAP && seed == null
                && this.offset == 0 && scaleRule == 0;
    }

    /** The seed of one operation, which is 0 unless it rounds stochastically. */
    long drawSeed() {
        checkSeed();
        if (rounding != Rounding.STOCHASTIC) {
            return 0;
        }
        return seed == null ? ThreadLocalRandom.current().nextLong() : seed;
    }

    private void checkSeed() {
        if (rounding != Rounding.STOCHASTIC && (seed != null || offset != 0)) {
            throw new IllegalArgumentException(
                    "a seed or an offset has no effect without Rounding.STOCHASTIC; set that, or leave them out");
        }
    }

    /** The index of the random bits for single values, or for an indexer's elements from this number on. */
    long advance(long number, int count) {
        return taken == null ? offset + number : taken.getAndAdd(count);
    }

    /** A copy that starts the seed's random bits from the beginning. */
    Options restarted() {
        return rounding(rounding);
    }

    /** Refuses what has no effect on a conversion to a float type. */
    void checkForFloats() {
        if (overflow == Overflow.WRAP) {
            throw new IllegalArgumentException("only integers wrap; use STANDARD or SATURATE");
        }
        if (scaleRule != 0) {
            throw new IllegalArgumentException("a scale rule has no effect on a conversion; leave it unset");
        }
        checkSeed();
    }

    /** Sets the rounding mode. */
    public Options rounding(Rounding mode) {
        return new Options(mode, overflow, seed, givenOffset, threads, scaleRule);
    }

    /** Sets what a value beyond the output's range becomes. */
    public Options overflow(Overflow policy) {
        return new Options(rounding, policy, seed, givenOffset, threads, scaleRule);
    }

    /**
     * Sets the seed of stochastic rounding, which makes it repeatable. Without one, each call draws its own.
     *
     * <p>Single values that are rounded with the returned object take the seed's random bits in turn, as the
     * elements of an array do. So make it once, outside a loop.
     */
    public Options seed(long value) {
        return new Options(rounding, overflow, value, givenOffset, threads, scaleRule);
    }

    /**
     * Sets the first element's index in a larger array, for stochastic rounding. With a seed, a single value
     * then always gets the random bits of that index.
     */
    public Options offset(long index) {
        return new Options(rounding, overflow, seed, index, threads, scaleRule);
    }

    /**
     * Sets the most threads to use. 0 means one for each core.
     *
     * @throws IllegalArgumentException if the number is negative
     */
    public Options threads(int most) {
        if (most < 0) {
            throw new IllegalArgumentException("threads is " + most + "; give 0 or more");
        }
        return new Options(rounding, overflow, seed, givenOffset, most, scaleRule);
    }

    /** Sets how a scheme's scales are chosen. */
    public Options scaleRule(ScaleRule rule) {
        return new Options(rounding, overflow, seed, givenOffset, threads, rule.code());
    }
}
