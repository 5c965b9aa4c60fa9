// Package collectives has the operations that all ranks of a communicator make together.
//
// Every rank makes the same calls in the same order, and any call may wait for all of them. Ranks
// that disagree on the call, its root, its type, a length or a built-in Op get topology.ErrMismatch. A bad
// argument on one rank fails the call on all. A call that fails or is cancelled revokes its communicator.
//
// A value that is moved may be a slice of any length, and results are the caller's own copies. The
// Slice forms work in place, element by element, on slices of one length. The Into forms move pieces
// of unequal length into a slice that they reuse. For plain data in one process both copy once and
// do not allocate.
//
// Reductions follow one fixed binary tree over the ranks, so a floating-point result has the same
// bits on every rank, wherever the ranks run.
package collectives
