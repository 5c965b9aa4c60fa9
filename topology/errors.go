package topology

import (
	"github.com/troupe/troupe/internal/comm"
	"github.com/troupe/troupe/internal/fault"
)

// Errors to test for with [errors.Is].
var (
	// ErrFinished means that a call waits for a rank that has returned.
	ErrFinished = comm.ErrFinished
	// ErrRevoked means that the communicator or an ancestor was revoked, by [Comm.Revoke] or by a
	// collective that failed.
	ErrRevoked = comm.ErrRevoked
	// ErrFreed means that the communicator was used after [Comm.Free].
	ErrFreed = comm.ErrFreed
	// ErrStalled ends a job that has [FailOnStall]. Its text says who waits for whom.
	ErrStalled = comm.ErrStalled
	// ErrType means that the matching message is not of the type asked for. It stays in the mailbox.
	ErrType = comm.ErrType
	// ErrMismatch means that ranks disagree on a collective's kind, root, type or length.
	ErrMismatch = comm.ErrMismatch
)

// A RankError is what ended a job. Its fields are Rank, the rank that failed first; Node, the name
// of its process; and Err, what it returned, an actor.PanicError, or the loss of the node. When a
// whole process fails, Rank is its first rank, or -1 if it has none.
type RankError = fault.RankError

// A FailedError lists, in its field Ranks, the failed ranks of the communicator that was used.
// After a failure in a collective, errors match both it and [ErrRevoked]. A collective may succeed
// on some ranks only, and where it fails its buffers are unspecified.
type FailedError = fault.FailedError
