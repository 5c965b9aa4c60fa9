// Package window lets a rank read and write other ranks' memory without their taking part.
//
// Each rank exposes one slice with [New]. [Window.Get], [Window.Put] and [Accumulate] only queue an
// access. There are two ways to complete what is queued:
//
//   - All ranks call [Window.Fence]. What the ranks of one process have for another process leaves as
//     one request, and gets at most one reply.
//   - One rank calls [Window.Flush] or [Window.Unlock]. The owner's process serves it while the owner
//     goes on computing.
//
// [FetchAndOp] and [CompareAndSwap] queue nothing, and take effect at once.
//
// Between ranks of one process an access is a direct copy. Results and errors are the same wherever
// the ranks run, and a program that keeps to fences, locks and atomics has no data race.
package window
