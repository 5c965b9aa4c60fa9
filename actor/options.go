package actor

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// An Option changes how [Spawn], [SpawnPool] or [SpawnKeyed] runs its actors.
type Option func(*settings)

type settings struct {
	size       int
	whenFull   Overflow
	policy     Policy
	supervised bool    // the policy is not the default
	name       *string // nil without Name
	identity   *string // nil without Identity

	durable bool
	idle    *time.Duration // nil without Idle
	keyed   *keyHost       // nil but for the shards of a set

	limited bool     // by Expose,
	expose  []any    // to these method expressions,
	exposed []string // whose names these are, sorted
}

var defaults = settings{size: 10_000, policy: Policy{Restarts: 5, Within: 10 * time.Second}}

// An Overflow says what happens to a message for a full mailbox.
type Overflow int

const (
	// Block makes the sender wait for room, within its context.
	Block Overflow = iota
	// Reject fails the send with [ErrFull].
	Reject
	// DropOldest makes room: the oldest message becomes a dead letter, or fails its asker with [ErrFull].
	DropOldest
)

// Mailbox sets how many messages may wait, not counting the one being handled, and what happens to
// one more. The default is 10,000 and [Block].
func Mailbox(size int, whenFull Overflow) Option {
	return func(s *settings) { s.size, s.whenFull = size, whenFull }
}

// A Policy says how often an actor that panics is restarted, and who restarts with it.
type Policy struct {
	Restarts int           // how many are allowed; 0 means none
	Within   time.Duration // the period over which they are counted; 0 means since Spawn
	Backoff  time.Duration // the pause before the first; it doubles with each one that is counted
	Scope    Scope

	// SpareParent has an actor that is past the limit end alone, and be logged. Its parent can [Watch] it.
	SpareParent bool
}

// A Scope says which siblings restart along with an actor. The siblings of a pool's rank are the
// pool's other ranks; those of any other actor are its parent's other children.
type Scope int

const (
	// OneForOne restarts the actor alone.
	OneForOne Scope = iota
	// OneForAll restarts all its siblings too.
	OneForAll
	// RestForOne restarts the siblings that were spawned after it too.
	RestForOne
)

// Supervise sets what a panic leads to. The default is up to 5 restarts within 10 s, of the actor
// alone.
//
// A restart ends the actor's children, closes it, and calls create again. It keeps the rank and the
// mailbox, less the message that panicked. A create that fails then counts as another panic. Past
// the limit the actor ends, and its parent fails as if it had panicked, unless the policy spares it; a
// [System] only logs. Without Supervise, a named pool's rank whose create fails tries again for ever.
func Supervise(p Policy) Option { return func(s *settings) { s.policy, s.supervised = p, true } }

func configure(opts []Option) (*settings, error) {
	if len(opts) == 0 {
		return &defaults, nil
	}
	s := new(defaults)
	for _, opt := range opts {
		if opt != nil {
			opt(s)
		}
	}
	switch p := s.policy; {
	case s.size < 1:
		return nil, fmt.Errorf("a mailbox of size %d holds nothing: give Mailbox 1 or more", s.size)
	case s.whenFull < Block || s.whenFull > DropOldest:
		return nil, fmt.Errorf("overflow %d is none of Block, Reject and DropOldest", s.whenFull)
	case p.Restarts < 0 || p.Within < 0 || p.Backoff < 0:
		return nil, fmt.Errorf("the policy %+v has a negative field", p)
	case p.Scope < OneForOne || p.Scope > RestForOne:
		return nil, fmt.Errorf("scope %d is none of OneForOne, OneForAll and RestForOne", p.Scope)
	case s.keyed == nil && (s.durable || s.idle != nil):
		return nil, errors.New("only keyed actors can be Durable or Idle: use SpawnKeyed")
	case s.durable && s.name == nil:
		return nil, errors.New("a Durable set is stored under its name: give Name too")
	case s.idle != nil && *s.idle <= 0:
		return nil, fmt.Errorf("the actors would be Idle after %v: give more than 0", *s.idle)
	case s.identity != nil && s.name == nil:
		return nil, errors.New("only a host of a named pool has an Identity: give Name too")
	case s.identity != nil && (*s.identity == "" || len(*s.identity) > longestIdentity):
		return nil, fmt.Errorf("the Identity has %d bytes: give 1 to %d, such as the name of the pod", len(*s.identity), longestIdentity)
	}
	s.size = min(s.size, math.MaxInt32)
	return s, nil
}
