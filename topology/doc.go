// Package topology runs parallel jobs and connects their ranks.
//
// [Run] starts a job: a fixed number of ranks that all run one function. Each gets a [Comm], its
// handle on an ordered group of ranks, on which it can [Send] and [Recv] values and make the calls
// of package collectives. Communicators split, grow and merge, and each has a NATS subject below
// its parent's.
//
// Ranks of one process reach each other in memory, and others through NATS or a direct link. Results
// and errors are the same either way: a value is always copied, and one that could not cross to
// another process is always refused.
//
// A call that waits for a rank that has returned, failed or been lost does not hang. It fails, and
// names that rank.
package topology
