package topology

import (
	"context"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// Admit returns a new communicator: c grown by the groups that call [Comm.Join] with name, in this
// job or any other of the namespace. It takes the earliest, each group whole, until at least n ranks
// have come. With an n of 0 it takes all that are waiting, perhaps none, and does not wait for more.
// Members keep their ranks and newcomers follow. It is collective.
//
// Rank 0 decides who is in. If the context of any rank ends before that, the call fails on all of c
// and revokes nothing; after that, it succeeds. Only if ranks of c have still not come to the call a
// second after a context ended is c revoked, as by any collective that is cancelled.
//
// When a rank of another job fails, calls that need it return a [*FailedError], and this job goes on.
// Revoking c, or a communicator that joined, revokes the result.
func (c *Comm) Admit(ctx context.Context, name string, n int) (*Comm, error) {
	return public(c.insides().Admit(ctx, name, n))
}

// Join waits for a [Comm.Admit] under name, adds all of c's ranks in their order, and returns the
// grown communicator. It is collective, and is cancelled as Admit is: a group whose Join was
// cancelled is in no communicator. It fails if one of its ranks would be a member twice, or if the
// admitting rank 0 is lost in the moment of its decision.
func (c *Comm) Join(ctx context.Context, name string) (*Comm, error) {
	return public(c.insides().Join(ctx, name))
}

// Accept links c to the earliest group that calls [Comm.Connect] with name, without merging them.
// It is collective, and waits and is cancelled as [Comm.Admit] is.
func (c *Comm) Accept(ctx context.Context, name string) (*Inter, error) {
	i, err := c.insides().Accept(ctx, name)
	return (*Inter)(i), err
}

// Connect links c to a group that calls [Comm.Accept] with name. It is collective, and waits and is
// cancelled as [Comm.Join] is.
func (c *Comm) Connect(ctx context.Context, name string) (*Inter, error) {
	i, err := c.insides().Connect(ctx, name)
	return (*Inter)(i), err
}

// An Inter is one rank's handle on two groups that [Comm.Accept] and [Comm.Connect] have linked.
type Inter comm.Inter

// Remote returns a communicator for sending, receiving and probing only. The ranks that it takes and
// reports, and its Size, are the other group's; its Rank is the caller's in its own group.
func (i *Inter) Remote() *Comm { return (*Comm)((*comm.Inter)(i).Remote()) }

// Merge returns a communicator of both groups, each in its own order. The group that passes high
// comes last; on a tie, the group that connected does. It is collective over both groups, and the
// ranks of one group pass the same high.
func (i *Inter) Merge(ctx context.Context, high bool) (*Comm, error) {
	return public((*comm.Inter)(i).Merge(ctx, high))
}
