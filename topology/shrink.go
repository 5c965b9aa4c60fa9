package topology

import "context"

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
