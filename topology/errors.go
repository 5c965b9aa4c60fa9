package topology

import (
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
)

// Errors are returned wrapped; test for them with [errors.Is].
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
	// ErrMismatch means that ranks disagree on a collective's kind, root, type, length or built-in
	// Op, or that a message does not have the length of [RecvSlice]'s buffer.
	ErrMismatch = comm.ErrMismatch
)

// A RankError says which rank ended a job, or failed in a call on a whole pool. A *RankError is an
// error that unwraps to Err.
//
//	type RankError struct {
//		Rank int    // that failed first; if a whole process did, its first rank, or -1 if it has none
//		Node string // the name of its process
//		Err  error  // what it returned, an *actor.PanicError, or the loss of the node
//	}
type RankError = fault.RankError

// A FailedError says which ranks of the communicator that was used have failed. A *FailedError is
// an error.
//
//	type FailedError struct {
//		Ranks []int // in ascending order
//	}
//
// After a failure in a collective, errors match both it and [ErrRevoked]. A collective may succeed
// on some ranks only, and where it fails its buffers are unspecified.
type FailedError = fault.FailedError
