package topology

import (
	"context"
	"errors"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// Recover runs body on a Dup of c, in a job with [Survive], and revokes that Dup at the first error on
// any rank. If a rank has failed, by a panic or with its node, that is logged, and body runs again on
// the ranks that are left, until it has succeeded on all of them. So body starts from state that it
// can find again, and may run again on a rank where it has succeeded.
//
// If body only returned errors, nothing is repeated, and every rank gets the first cause, as a
// [*RankError]. With that or with no error, the result is the ranks that are left: c itself, if all
// are. Any other error is one of [Comm.Agree] or [Comm.Shrink], and comes with a nil result.
//
// All ranks of c call it. It needs JetStream, as Shrink does. In a job without Survive it logs a warning.
func Recover(ctx context.Context, c *Comm, body func(ctx context.Context, c *Comm) error) (*Comm, error) {
	if body == nil {
		return nil, c.insides().Fail("recover", comm.WithLine(errors.New("the body is nil")))
	}
	return public(c.insides().Recover(ctx, func(ctx context.Context, c *comm.Comm) error { return body(ctx, (*Comm)(c)) }))
}

// Shrink revokes c, and returns a communicator of its ranks that are left, in their order. Every one
// of them gets the same ranks. Ranks that have failed or returned are left out; one that fails
// during the call may still be in the result, whose first collective then fails.
//
// All ranks that are left must call it. It works on a revoked communicator, and revoking c or an
// ancestor does not touch the result. Shrink and [Comm.Agree] are counted apart from other
// collectives, so ranks need not have got equally far in those.
//
// A node that the others have decided to do without gets natsbus.ErrEvicted: of two sides that have
// lost each other, at most one goes on. That takes JetStream, in every layout, and without it Shrink
// fails with natsbus.ErrNoJetStream. It waits out an election among the servers.
//
// If ctx ends, or JetStream stays unavailable, the others may still count this rank in. Calling
// Shrink again takes up the same call.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	return public(c.insides().Shrink(ctx))
}

// Agree reports whether all ranks of c called it with true. A rank that has failed or returned makes
// the answer false, unless it had voted by then. Every rank that is left gets the same answer, which
// no other collective promises when ranks fail.
//
// It neither revokes c nor minds if c is revoked. Otherwise it is like [Comm.Shrink]. When a call is
// taken up again, the first vote stands.
func (c *Comm) Agree(ctx context.Context, ok bool) (bool, error) {
	return c.insides().Agree(ctx, ok)
}
