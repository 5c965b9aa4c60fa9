package shard

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/natsbus"
)

// Package actor documents the first two errors, which are its own too.
var (
	ErrStopped = fault.Stopped.New("actor stopped")
	ErrNoPool  = fault.NoPool.New("no such pool")

	// ErrMoved is how a host refuses a message for an epoch that is ending. Its sender tries the next.
	ErrMoved = fault.Moved.Wrap(ErrStopped, "its rank is moving to another host")

	// ErrShutdown ends what is left when a client is closed.
	ErrShutdown = fmt.Errorf("%w: its system is shutting down", ErrStopped)

	errEvicted      = fault.LeaseExpired.Wrap(natsbus.ErrEvicted, "its lease ran out: spawn the pool again to be a host, or look it up to call it")
	errNoHosts      = fault.NoHosts.Wrap(ErrNoPool, "its last host has left")
	errLeft         = fmt.Errorf("%w: this process has stopped hosting it", ErrStopped)
	errHostGone     = errors.New("the host has left the pool, or is absent")
	errBetweenHosts = errors.New("the rank has no host that answers")
)

// A Bus is the arbiter and the announcements of a [natsbus.Bus], which documents them.
type Bus interface {
	Load(ctx context.Context, key string) (value []byte, revision uint64, err error)
	CompareAndSwap(ctx context.Context, key string, revision uint64, value []byte) (uint64, error)
	CompareAndForget(ctx context.Context, key string, revision uint64) error
	Forget(ctx context.Context, key string) error
	Keys(ctx context.Context, prefix string) ([]string, error)

	Announce(topic string, data []byte) error
	Subscribe(topic string, f func(from natsbus.Node, data []byte)) (stop func(), err error)
}

// A Link carries requests to one node, and their responses back, each in order. When it ends, all
// that is unanswered gets the status [Lost]. Its methods do not block.
type Link interface {
	// Start sends a request. Unless that is abandoned, done is called once, on another goroutine.
	Start(req Request, done func(number uint64, r Response)) (number uint64)

	// Abandon cancels a request, whose deadline may have expired.
	Abandon(number uint64, expired bool)
}

// A Kind is as much of a request's meaning as this package needs.
type Kind uint8

// The kinds from Attend on are made by this package. The node answers Ping, and [Member.Serve] the rest.
const (
	Other Kind = iota
	Ask        // if it is abandoned before it is sent, it is answered as not run
	Wait       // follows the rank from host to host, and succeeds when the pool ends
	Stop       // succeeds if the pool has ended

	Attend // starts a session, and is answered when the host leaves
	Ping   // shows that what was sent before it has arrived
	Shed   // move ranks to other hosts
	States // the states of ranks that are coming
)

// A Request is for a host, or for a rank in one epoch.
type Request struct {
	Kind   Kind
	To     uint64 // a member's ID, or a [RankID]; set as it is sent
	Header any    // the sender's, for its Link
	Body   []byte

	// Account names the actor within the rank that a tell is for, if the rank has several. Each has its own credit.
	Account string
}

// A Status says what became of a request.
type Status uint8

// The statuses.
const (
	Ran     Status = iota
	NotRun         // and so it may be sent again
	Unknown        // the actor failed, or the caller gave up
	Lost           // unknown too, because the host or the link to it ended
)

// A Response ends a request.
type Response struct {
	Status Status
	Err    error
	Closed bool // the rank takes no more messages in this epoch
	Body   []byte
}

// refusal is the response to a request that was not run, or that succeeded if err is nil.
func refusal(err error) Response {
	if err == nil {
		return Response{}
	}
	return Response{Status: NotRun, Err: err}
}

// IDBit marks the IDs of members and ranks. Other actors' are counted from 1.
const IDBit = 1 << 63

// RankID lets a sender address a rank in one epoch without asking for its ID.
func RankID(pool uint64, rank int, epoch uint64) uint64 {
	return scramble(scramble(pool+epoch)+uint64(rank)) | IDBit
}

// scramble is the finalizer of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
