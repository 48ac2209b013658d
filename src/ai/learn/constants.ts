// Every number that the learner goes by, with its reason. `npm run bench:learn` shows what a change to one does.
// The head of learner.ts defines the words that are used here.

// ── Letting calls out (release.ts)

/** So many calls at once are a light load, which is never spaced out. As many may follow each second. */
export const LIGHT_LOAD = 8;
/** Timers are coarse, so at high rates all the calls that are due within this time may go together. */
export const TICK_MS = 20;
/** The smallest limit that paid accounts commonly have. */
export const ASSUMED_TOKENS_PER_MINUTE = 30_000;
/** A refusal comes back quickly. A first call that has gone this long without one was let in. */
export const FIRST_CALL_MS = 1000;
/** After that, a backlog is let into the assumed limit over this time, since part of it may be spent. */
export const COLD_RELEASE_MS = 4000;
/** Calls that were handed over together reach a gateway within this time. */
export const GATHER_MS = 100;
/** Calls are spaced so that they arrive in the order of sending. A longer gap than this does not help with that. */
export const LONGEST_GAP_MS = 25;
/** After a pause, the gap starts at its longest and closes over this time. */
export const RETURN_MS = 1000;
/** A backlog leaves at this multiple of the refill, plus all that remains in `RELEASE_MS` or a twentieth of the period. */
export const RELEASE_RATE = 4;
export const RELEASE_MS = 3000;
/** Over a longer period than this, a limit has room enough for calls that arrive together. */
export const SHORT_PERIOD_MS = 10_000;
/** If this share of so many recent answers are quick, the slow ones may be of calls that arrived late. */
export const LEAST_QUICK_SHARE = 0.25;
export const ANSWERS_REMEMBERED = 50;

// ── Delays (send-log.ts, level-estimator.ts)

/** A burst opens many connections at once, and on a busy machine its calls can take this long to arrive. */
export const SLOW_TRANSIT_MS = 1500;
/** Answers that come sooner than this tell when their calls arrived. */
export const QUICK_ANSWER_MS = 500;
/** Answers that usually come sooner than this take the provider no time, so any more is a delay on the way. */
export const INSTANT_ANSWER_MS = 100;
/** A reading that shows more room than we count may be stale, or miss late calls, by up to this. */
export const LONGEST_LAG_MS = 8000;
/** A call may arrive late, so a sliding window keeps it for this share of a period more. */
export const LATE_ARRIVAL_SHARE = 0.04;
/** Calls closer together than this share of the log's span are kept as one, so the log is short at any rate. */
export const STEP_SHARE = 0.005;
/** The provider is taken to work on each call for at least this share of the quickest answer's time, up to `TRANSIT_MS`. */
export const ANSWER_SHARE = 0.8;

// ── Stated limits (stated-limit.ts, stated-limits.ts)

/** A call that no reading has confirmed is charged this many deviations above its likeliest cost. */
export const CAUTION_DEVIATIONS = 2;
/** However much others seem to use, this share of the refill is claimed, so that readings keep coming. */
export const LEAST_OWN_SHARE = 0.1;
/** The safety margin's bounds, as shares of the limit, and the deviations of unforeseen loss that it covers. */
export const LEAST_MARGIN = 0.01;
export const LARGEST_MARGIN = 0.15;
export const MARGIN_DEVIATIONS = 3;
/** What a refusal added to the margin halves in this time. */
export const MARGIN_HALF_LIFE_MS = 120_000;
/** While over half is left, readings closer together than this add nothing. */
export const READING_GAP_MS = 100;
/** A limit may have been raised, so no call is refused as too large by a size that was stated longer ago than this. */
export const SIZE_TRUSTED_MS = 300_000;
/** A limit that only refusals tell of is tried at `TRIAL_SIZE_RATIO` times its size after so many periods without one. */
export const QUIET_PERIODS = 5;
export const TRIAL_SIZE_RATIO = 1.25;
/** A limit that answers have not mentioned for this long, and for a period, is gone. */
export const UNMENTIONED_MS = 120_000;
/** A correction of less than this share is not worth a write, unless the last was `REFRESH_MS` ago. */
export const NEGLIGIBLE_SHARE = 0.02;
export const REFRESH_MS = 1000;

// ── How a limit refills (refill-detector.ts)

/** A window that is nearly spent can look like a bucket, so a reading with more in use gets no vote. */
export const MAX_USED_TO_VOTE = 0.8;
/** It is a bucket if this share of so many recent votes says so. */
export const MAJORITY_SHARE = 0.7;
export const VOTES_REMEMBERED = 50;
/** Periods that differ by less than this ratio are the same. */
export const PERIOD_TOLERANCE = 1.05;
/** With less in use, a reset that comes too soon may just be a clock that is off. */
export const LEAST_USED_TO_DISPROVE = 0.4;
/** After a refusal, only the safest assumptions about a window are used for so many periods. */
export const DOUBTED_PERIODS = 10;
/** Rounding can add a second to a window's stated length. A window no longer than this is tested for that. */
export const LONGEST_TRIED_MS = 30_000;

// ── What a call costs (charge-model.ts)

/**
 * How unsure the first three weights of `ChargeModel` are at the start: those of the call's size, of each call, and
 * of `max_tokens`.
 */
export const CHARGE_DEVIATIONS = {
  requests: [0.15, 0, 0],
  tokens: [0.15, 100, 0.5],
  inputTokens: [0.1, 0, 0],
  outputTokens: [0.1, 0, 0],
} as const;
/** How large a share of the refill others may use. */
export const OTHERS_DEVIATION = 0.3;
/**
 * How large a share of the last `SURGE_MS` of calls a reading may miss, and of the calls sent during its answer it
 * may count.
 */
export const LAG_DEVIATION = 0.8;
export const SURGE_MS = 4000;
/** The share of a charge that no linear rule is expected to explain. */
export const MODEL_ERROR = 0.05;
/** After this long, what was learned of charges counts for little. */
export const CHARGE_MEMORY_MS = 1_800_000;
/** An error of this many deviations is a change at the provider, not chance. */
export const OUTLIER_DEVIATIONS = 4;
/** The weight that earlier losses keep at each new interval, and that earlier usage keeps at each finished call. */
export const LOSS_MEMORY = 0.95;
export const USAGE_MEMORY = 0.98;
/** The share of the calls around a reading that are typically counted on the wrong side of it. */
export const MISPLACED_SHARE = 0.3;
/** An interval between readings is measured once its uncertainty is under this share of its charges, or it is this long. */
export const MAX_UNCERTAIN_SHARE = 0.15;
export const LONG_ENOUGH_MS = 2000;
/** These stand in for a model's output and its duration until calls have ended. */
export const GUESSED_OUTPUT_TOKENS = 1000;
export const GUESSED_DURATION_MS = 5000;
/** Output comes in the later part of a call, so on average a token stays unwritten for this share of it. */
export const UNWRITTEN_SHARE = 0.75;

// ── Refusals that do not depend on our pace (refusal-noise.ts)

/** Refusals prove a limit once they are this many times likelier under one than under noise. */
export const PROOF_ODDS = 400;
/** The least noise that is assumed. With the first, one refusal is proof; with the second, two in a row are. */
export const LEAST_NOISE = 0.001;
export const DOUBTED_NOISE = 0.02;
/** A false proof costs a whole stated wait, so for a long one more is assumed, and four in a row are needed. */
export const LONG_WAIT_NOISE = 0.1;
/** A proof no longer holds once the noise has turned out to be this many times what it allowed for. */
export const MORE_NOISE_RATIO = 1.5;
/** More noise than this could not be told from a limit at all. */
export const MAX_NOISE = 0.3;
/** Noise is measured over about so many calls, and counts as shown above this share. */
export const NOISE_MEMORY_CALLS = 100;
export const SHOWN_NOISE = 0.003;
/** A long wait that noise has stated is remembered for longer, since believing it by mistake stops all calls. */
export const NOISE_WAIT_MEMORY_CALLS = 500;
/** It is believed again when so many probes in a row are told to wait, which noise would seldom do. */
export const PROBES_TO_BELIEVE = 2;
/** Each call that is let in takes this off the score. With less, noise of 30% would always end in proof. */
export const ADMISSION_SCORE = 1.4;
/** A stated wait up to this long may be rounded up, or the same for every refusal, so it says nothing about the limit. */
export const VAGUE_WAIT_MS = 2000;
/** After this long with no 429, the next one pauses all calls even if it states no wait. */
export const CALM_MS = 60_000;

// ── A rate that nobody states (rate-probe.ts)

/** However much is refused, a call is tried this often. */
export const LEAST_PER_SECOND = 1 / 30;
/** The search grows e-fold in so many answer times. Quicker, and refusals that come late are many. */
export const RAMP_ANSWER_TIMES = 4;
/** The most for that time, without and with headers that show the level. A busy process's delays add to the first. */
export const SLOWEST_RAMP_MS = 3000;
export const STATED_RAMP_MS = 500;
/** Limits that nobody states are mostly below this pace, so above it the first bound falls toward the second. */
export const SMALL_PER_SECOND = 150;
/** A call is overdue after this many times the usual wait. With so many in a row, the search waits for their refusals. */
export const OVERDUE_RATIO = 1.5;
export const MAX_UNANSWERED = 32;
/** A refusal comes back within this time. After a longer silence the calls were let in, and are only slow. */
export const LATEST_REFUSAL_MS = 3000;
/** A measurement is good to a call or so, so it should span this many. */
export const CALLS_TO_MEASURE = 12;
/**
 * A measurement of fewer calls cuts the rate to no less than this share. Where it is a bucket's first, and no refill
 * can have been lost, the square of this applies.
 */
export const LEAST_KEPT_SHARE = 0.6;
/** The pace that was refused is measured over at least this long, since the last few calls went faster than most. */
export const LEAST_PACE_SPAN_MS = 1500;
/** A limit that let in no more calls than this before its first refusal has no room for a burst. */
export const NO_BURST_CALLS = 3;
/** After a stall, no more than this share of those calls go together. The limit refilled while they were counted. */
export const CATCH_UP_SHARE = 0.25;
/** A closure that is over within this time costs only a few calls. */
export const CHEAP_CLOSURE_MS = 200;
/** A rate that has changed by more than this share has not been found yet, and is not held. */
export const UNSETTLED_SHARE = 0.15;
/** The pace holds at this share of the rate. */
export const HOLD_SHARE = 0.99;
/** A hold is at most this many times as long as its measurement, and short enough to recover in 30 s. */
export const HOLD_PER_MEASURED_CALL = 4;
export const LONGEST_HOLD_MS = 20_000;
/** After a hold the pace grows e-fold in this time, or in so many windows. Until it is measured, in half the time. */
export const CLIMB_MS = 5000;
export const CLIMB_WINDOWS = 3;
/** The first calls may have met only what was left of a window, so the guess from them is left sooner. */
export const FIRST_CLIMB_WINDOWS = 0.25;
/** A pace that has grown by this ratio has left its hold. One that has grown by `FORGET_GROWTH` has no limit near. */
export const CLIMBED_RATIO = 1.02;
export const FORGET_GROWTH = 12;
export const FORGET_MS = 300_000;
/** A refusal at under the last proved rate may be noise, once the rate has been measured or after so many closures. */
export const TRUSTED_CLOSURES = 4;
/** A closure that is longer than this plus so many calls' turns is a window's. One over `LONGEST_WINDOW_MS` is an outage. */
export const SHORTEST_WINDOW_MS = 500;
export const WINDOW_TURNS = 8;
export const LONGEST_WINDOW_MS = 65_000;
/** Waits are mostly stated in whole seconds, so this one may stand for a few milliseconds. */
export const ROUNDED_WAIT_MS = 1000;
/** A window that closes this soon after the first call is measured from that call. */
export const FRESH_MS = 15_000;
/** The gap between probes is so many calls' turns, or this share of the closure so far, or of the window. */
export const PROBE_TURNS = 1.5;
export const PROBE_BACKOFF = 0.5;
export const PROBE_WINDOW_SHARE = 0.03;
export const LONGEST_PROBE_GAP_MS = 4000;
/** Calls are paced by their tokens once the sizes of refused calls give these odds of a limit on tokens. */
export const TOKEN_ODDS = 15;

// ── Open calls (concurrency-probe.ts, queue-detector.ts)

/**
 * Under a real limit on open calls, a call that keeps to it is never refused. Up to this many such refusals are put
 * down to chance.
 */
export const MAX_SURPRISES = 2;
/** For how long the most calls that were let in together rule out a lower limit. */
export const PEAK_MEMORY_MS = 60_000;
/** A limit that keeps falling, to under this share of those calls, is a rate that only looked like one. */
export const LEAST_PEAK_SHARE = 0.8;
/** Long enough for a probe's refusal to come back. */
export const SLOT_PROBE_MS = 1000;
/** A server is judged on at least so many calls. */
export const ROUND_CALLS = 8;
/** A server queues if this many times the calls that fill it are open, and they wait for at least this long. */
export const QUEUED_RATIO = 2;
export const LEAST_QUEUE_MS = 250;
/** Calls beyond its slots, as a share of them, so that it is not idle while the next is on its way. */
export const SPARE_SHARE = 0.125;
/** In the mean time of calls that did not queue, the weight that earlier ones keep at each new one. */
export const UNQUEUED_MEMORY = 0.7;
/** The share of the most calls overtaken that is still believed after a round which shows fewer. */
export const SLOT_MEMORY = 0.95;
/**
 * A call did not queue if the least time ever seen is over this share of its own. The calls that were open beside it
 * are then taken to fill no more than this share of the slots.
 */
export const UNQUEUED_SHARE = 0.75;
/** How often one more call is opened. While it is, every call waits in the server's queue a little. */
export const QUEUE_PROBE_MS = 30_000;
/** A server with more slots is treated as a hosted one. This bounds the work of counting. */
export const MAX_SLOTS = 512;
/** What a call costs a server besides its output, in output tokens. */
export const OVERHEAD_TOKENS = 20;
/** More waiting calls than this are a flood, of which no more are open than `FLOOD_RATIO` times the slots seen so far. */
export const FLOOD_CALLS = 64;
export const FLOOD_RATIO = 4;
/** A server that has shown more slots than this is likely to be a hosted one. */
export const LARGE_SERVER_SLOTS = 24;
/** Before any call has ended, the slots are taken to be this many, and one more every `ASSUMED_SLOT_MS`. */
export const ASSUMED_SLOTS = 4;
export const ASSUMED_SLOT_MS = 2000;

// ── Trials in a fleet (fleet.ts)

/** While no call waits for a trial, what the others have found is read this often. */
export const READ_EVERY_MS = 1000;
