package topology

import (
	"context"

	"github.com/troupe/troupe/internal/mpi/comm"
)

// A Comm is one rank's handle on an ordered group of ranks: a communicator.
//
// Any goroutine may send and receive on it. Collective calls, which include those that make a new
// communicator, are made by all its ranks in the same order, one at a time. They leave it usable if
// they succeed, and revoke it if they fail or are cancelled. A rank that is left out of a new
// communicator gets a nil *Comm, on which every call fails.
type Comm comm.Comm

func (c *Comm) insides() *comm.Comm { return (*comm.Comm)(c) }

func public(c *comm.Comm, err error) (*Comm, error) { return (*Comm)(c), err }

// NoColor leaves a rank out of a [Comm.Split].
const NoColor = -1

// Rank returns the caller's place in c, from 0, or [NoRank] if c is nil.
func (c *Comm) Rank() int { return c.insides().Rank() }

// Size returns the number of ranks in c, or 0 if c is nil.
func (c *Comm) Size() int { return c.insides().Size() }

// Node names the process that runs rank, or returns "" if c has no such rank.
func (c *Comm) Node(rank int) string { return c.insides().Node(rank) }

// Translate returns the rank in other of c's rank, or [NoRank].
func (c *Comm) Translate(rank int, other *Comm) int {
	return c.insides().Translate(rank, other.insides())
}

// SetName has errors, logs and tools call c by name, such as "rows" for "world/split1", and what is
// derived from it likewise: "rows/dup1". It does not communicate, and holds for all ranks of c in this
// process, so give the same name on every rank. A name is cut to 64 characters, and "" removes it.
func (c *Comm) SetName(name string) { c.insides().SetName(name) }

// Subject is the NATS wildcard that matches what c, and what is split from it, sends between nodes.
// A path of more than 400 bytes, about 40 splits deep, starts afresh, and is not matched.
func (c *Comm) Subject() string { return c.insides().Subject() }

// Split groups the ranks by color, ordered by key and then by rank. A color is [NoColor] or not
// negative. It is collective.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	return public(c.insides().Split(ctx, &comm.Call{Kind: "split"}, color, key))
}

// SplitByNode groups the ranks that share a process. It is collective.
func (c *Comm) SplitByNode(ctx context.Context) (*Comm, error) {
	return public(c.insides().SplitByNode(ctx))
}

// Partition splits c into disjoint groups, each in the order listed. It is collective, but only
// root's groups are read.
func (c *Comm) Partition(ctx context.Context, root int, groups [][]int) (*Comm, error) {
	return public(c.insides().Partition(ctx, root, groups))
}

// Create makes a communicator of members, in that order. Only they need call it; any other rank
// that does gets nil at once.
func (c *Comm) Create(ctx context.Context, members []int) (*Comm, error) {
	return public(c.insides().Create(ctx, members))
}

// Dup returns the same ranks under a new subject, without communicating: every rank's k-th Dup of c
// is the same communicator. Collectives on different communicators may overlap.
func (c *Comm) Dup() *Comm { return (*Comm)(c.insides().Dup()) }

// Free releases c at once, with the messages in its mailbox and any that come later. It is local,
// optional, and harmless twice or on nil. What was derived from c stays usable.
func (c *Comm) Free() { c.insides().Free() }

// Revoke makes every call on c, and on what was derived from it other than by Shrink, fail with
// [ErrRevoked] on every rank; [Comm.Shrink] and [Comm.Agree] still work. It does not wait. A
// collective on c that this rank has completed still completes on the others.
func (c *Comm) Revoke() { c.insides().Revoke() }
