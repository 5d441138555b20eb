package narrowcast;

import java.util.Objects;
import java.util.concurrent.ThreadLocalRandom;

/**
 * How an operation rounds and runs. Each method gives a changed copy, as in
 * {@code Options.DEFAULT.rounding(Rounding.STOCHASTIC).seed(7)}.
 *
 * <p>An option that would have no effect, such as a seed without stochastic rounding, makes the
 * operation throw an IllegalArgumentException.
 */
public final class Options {
    /** Nearest-even, standard overflow, the scheme's own scale rule, and every core. */
    public static final Options DEFAULT =
            new Options(Rounding.NEAREST_EVEN, Overflow.STANDARD, null, 0, 0, 0);

    final Rounding rounding;
    final Overflow overflow;
    /** Null until one is set. */
    private final Long seed;
    final long offset;
    final int threads;
    final int scaleRule;
    /** Whether a single value is rounded to nearest-even, with nothing to refuse. */
    final boolean isPlain;

    private Options(
            Rounding rounding, Overflow overflow, Long seed, long offset, int threads, int scaleRule) {
        this.rounding = Objects.requireNonNull(rounding, "rounding");
        this.overflow = Objects.requireNonNull(overflow, "overflow");
        this.seed = seed;
        this.offset = offset;
        this.threads = threads;
        this.scaleRule = scaleRule;
        this.isPlain = rounding == Rounding.NEAREST_EVEN && overflow != Overflow.WRAP && seed == null
                && offset == 0 && scaleRule == 0;
    }

    /** The seed of one operation, which is 0 unless it rounds stochastically. */
    long drawSeed() {
        if (rounding == Rounding.STOCHASTIC) {
            return seed == null ? ThreadLocalRandom.current().nextLong() : seed;
        }
        if (seed != null || offset != 0) {
            throw new IllegalArgumentException(
                    "a seed or an offset has no effect without Rounding.STOCHASTIC; set that, or leave them out");
        }
        return 0;
    }

    /** Sets the rounding mode. */
    public Options rounding(Rounding mode) {
        return new Options(mode, overflow, seed, offset, threads, scaleRule);
    }

    /** Sets what a value beyond the output's range becomes. */
    public Options overflow(Overflow policy) {
        return new Options(rounding, policy, seed, offset, threads, scaleRule);
    }

    /** Sets the seed of stochastic rounding, which makes it repeatable. Without one, each call draws its own. */
    public Options seed(long value) {
        return new Options(rounding, overflow, value, offset, threads, scaleRule);
    }

    /** Sets the first element's index in a larger array, for stochastic rounding. */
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
        return new Options(rounding, overflow, seed, offset, most, scaleRule);
    }

    /** Sets how a scheme's scales are chosen. */
    public Options scaleRule(ScaleRule rule) {
        return new Options(rounding, overflow, seed, offset, threads, rule.code());
    }
}
