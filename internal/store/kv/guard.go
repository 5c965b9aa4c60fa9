package kv

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/link"
)

// ErrTwoArbiters means that other nodes of the namespace use another bucket of the same name.
var ErrTwoArbiters = errors.New("the nodes of this namespace reach different JetStreams")

const (
	claimTopic = "@arbiter"

	// A node's first call waits for another node's claim: for answerWait if anyone listens for claims, and
	// else for raceWait, in which it hears of a node that starts at the same moment.
	answerWait = 500 * time.Millisecond
	raceWait   = 20 * time.Millisecond

	// A node answers after a random part of answerSpread, and repeats its claim at intervals that grow
	// to claimInterval. Whoever speaks first speaks for all that have its bucket, so many nodes cost little.
	answerSpread  = 5 * time.Millisecond
	claimInterval = 5 * time.Second
)

// A guard keeps a node from deciding anything in a bucket that the other nodes do not use. A leaf link
// carries a namespace's messages but not JetStream's API, so nodes that hear each other may have a
// bucket each. They therefore announce theirs, from their first use of it on. Of two that differ one
// is refused, for good: by the time that it matters, the link may be cut.
type guard struct {
	store    *Store
	start    sync.Once
	admitted chan struct{} // closed when the first comparison is over
	refusal  atomic.Pointer[error]
}

// admit waits for the first comparison, and returns an error if this node must not use its bucket.
func (g *guard) admit(ctx context.Context, own identity) error {
	g.start.Do(func() { go g.run(own) })
	select {
	case <-g.admitted:
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := g.refusal.Load(); err != nil {
		return stream.Permanent(*err)
	}
	return nil
}

func (g *guard) run(own identity) {
	cfg := g.store.cfg
	c := &comparison{guard: g, own: claim{identity: own, checked: true}, interval: raceWait, admit: sync.OnceFunc(func() { close(g.admitted) })}
	defer c.admit()
	if _, ours := cfg.Conn().Opts.InProcessServer.(stream.OwnServer); ours && cfg.Conn().ConnectedClusterName() == "" {
		return // all nodes are this server's clients
	}
	wait := answerWait
	if !cfg.Topics.HasSubscribers(claimTopic, raceWait) {
		wait, c.own.settled = raceWait, true
	}
	heard := make(chan claim, 16)
	stop, err := cfg.Topics.SubscribeAndWait(claimTopic, func(from link.Peer, data []byte) {
		if other, ok := readClaim(data); ok && from.ID != cfg.Self {
			select {
			case heard <- other:
			default: // claims are repeated
			}
		}
	})
	if err != nil {
		g.refusal.Store(&err)
		return
	}
	defer stop()

	c.speak, c.patience = time.NewTimer(claimInterval), time.NewTimer(wait)
	c.announce()
	for g.refusal.Load() == nil {
		select {
		case <-c.speak.C:
			c.announce()
		case <-c.patience.C:
			c.pass()
		case other := <-heard:
			c.hear(other)
		case <-cfg.Closed:
			return
		}
	}
}

// A comparison is the state of a guard's goroutine.
type comparison struct {
	*guard
	own      claim
	admit    func()
	speak    *time.Timer
	patience *time.Timer
	interval time.Duration
	owing    bool // an answer
	disputed bool // another bucket has been heard of
}

func (c *comparison) pass() {
	c.own.settled = true
	c.admit()
}

func (c *comparison) announce() {
	_ = c.store.cfg.Topics.Announce(claimTopic, c.own.encode()) // fails only once the node has ended
	c.spoken()
}

// spoken notes that the claim has been made, by this node or by another with its bucket.
func (c *comparison) spoken() {
	c.owing, c.own.checked, c.interval = false, false, min(2*c.interval, claimInterval)
	c.speak.Reset(c.interval/2 + rand.N(c.interval/2))
}

func (c *comparison) answer() {
	if !c.owing {
		c.owing = true
		c.speak.Reset(rand.N(answerSpread))
	}
}

func (c *comparison) hear(other claim) {
	switch {
	case other.id != c.own.id:
		c.dispute(other)
	case !other.settled && c.own.settled:
		c.answer()
	case other.settled:
		if c.pass(); other.checked || !c.own.checked {
			c.spoken()
		}
	}
}

// dispute deals with a claim of another bucket. Either node may only be out of date, if the bucket was
// deleted and made again. So a node yields only to a checked claim, and only if its own still holds.
func (c *comparison) dispute(other claim) {
	if !c.disputed {
		c.patience.Reset(2 * answerWait)
	}
	c.disputed = true
	yields := other.checked && c.own.yieldsTo(other)
	if c.own.checked && !yields {
		return // the answer is about to leave
	}
	before := c.own.id
	now, err := c.store.identify()
	if err != nil {
		return // the other node repeats its claim
	}
	switch c.own.identity = now; {
	case now.id == other.id:
		c.hear(other)
	case yields && now.id == before:
		err := fmt.Errorf("%w, each with its own bucket %s, as when a leaf node has a JetStream of its own: set JetStreamDomain (NATS_JS_DOMAIN) to the one that all are to use, and restart this node",
			ErrTwoArbiters, c.store.name)
		c.refusal.Store(&err)
		c.store.cfg.Warn("this node gives up the arbiter", "error", err)
	default:
		c.own.checked = true
		c.answer()
	}
}

// identify asks JetStream which bucket this node reaches now.
func (s *Store) identify() (identity, error) {
	ctx, cancel := context.WithTimeout(context.Background(), firstAttempt)
	defer cancel()
	js, err := s.cfg.Streams.JetStream()
	if err != nil {
		return identity{}, err
	}
	found, err := js.Stream(ctx, "KV_"+s.name)
	if err != nil {
		return identity{}, err
	}
	return identityOf(found.CachedInfo()), nil
}
