package natsbus

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/store/kv"
	"github.com/troupe/troupe/internal/store/stream"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// Errors are returned wrapped; test for them with [errors.Is].
var (
	// ErrNodeLost means that the link to a node has ended. A [LostError] says which, and why.
	ErrNodeLost = mux.ErrNodeLost

	// ErrEvicted means that the other members took this node for lost and decided to do without it.
	ErrEvicted = fault.Evicted.New("the job or pool went on without this node")

	// ErrTooLarge means that a message was refused before any of it was sent.
	ErrTooLarge = natspath.ErrTooLarge

	// ErrNoJetStream means that a call needs the arbiter, and the server or account cannot provide it.
	ErrNoJetStream = stream.ErrNoJetStream

	// ErrConflict means that [Bus.CompareAndSwap] found another revision than it was given.
	ErrConflict = kv.ErrConflict

	// ErrClosed means that the Bus, or its connection, was closed.
	ErrClosed = mux.ErrClosed
)

// A Reason says why a link was lost.
type Reason uint8

// Only Silent and Left say that something became of the peer. With the others it may be healthy.
const (
	Silent       = Reason(link.Silent)       // the peer was not heard for DeadAfter
	Left         = Reason(link.Left)         // the peer closed its Bus
	Dropped      = Reason(link.Dropped)      // the peer took this node for lost
	CutOff       = Reason(link.CutOff)       // this node lost NATS
	Blocked      = Reason(link.Blocked)      // NATS does not carry this node's messages to the peer
	Incompatible = Reason(link.Incompatible) // the peer speaks another version of the protocol
)

// String describes the reason from the side of the node that reports it.
func (r Reason) String() string {
	switch r {
	case Silent:
		return "it fell silent"
	case Left:
		return "it shut down"
	case Dropped:
		return "it took this node for lost"
	case CutOff:
		return "this node is cut off from NATS"
	case Blocked:
		return "NATS does not let messages through to it"
	case Incompatible:
		return "it runs an incompatible version of troupe"
	}
	return fmt.Sprintf("reason %d", uint8(r))
}

// A LostError reports the end of a link. It matches [ErrNodeLost].
type LostError struct {
	Node   Node
	Reason Reason
	Err    error // more about the reason, or nil
}

// Error names the node and the reason.
func (e *LostError) Error() string {
	text := fmt.Sprintf("%v: %v: %v", ErrNodeLost, e.Node, e.Reason)
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	return text
}

// Unwrap returns ErrNodeLost, and Err if there is one.
func (e *LostError) Unwrap() []error {
	if e.Err == nil {
		return []error{ErrNodeLost}
	}
	return []error{ErrNodeLost, e.Err}
}

// lossError returns what a lost link fails with. Without a cause, it says what the reason implies.
func (b *Bus) lossError(peer link.Peer, why link.Reason, cause error) error {
	patience := link.Patience * b.cfg.DeadAfter
	switch {
	case why == link.Closed:
		return ErrClosed
	case cause != nil:
	case why == link.Silent:
		cause = fmt.Errorf("nothing heard for %v", b.cfg.DeadAfter)
	case why == link.CutOff:
		cause = fmt.Errorf("no heartbeat came back for %v", patience)
	case why == link.Blocked:
		cause = fmt.Errorf("it acknowledged nothing for %v: check its permission to subscribe to %q", patience, b.namespace+".>")
	case why == link.Incompatible:
		cause = errors.New("build every node with the same release")
	}
	return &LostError{Node: Node(peer), Reason: Reason(why), Err: cause}
}

// CheckSize returns [ErrTooLarge] if a message of that many bytes exceeds [Config.MaxMessage].
func (b *Bus) CheckSize(bytes int64) error {
	if bytes <= b.cfg.MaxMessage {
		return nil
	}
	return b.tooLarge(bytes)
}

func (b *Bus) tooLarge(bytes int64) error {
	return fmt.Errorf("%w: %d bytes, and the limit is %d: send it in pieces, or raise Config.MaxMessage (TROUPE_MAX_MESSAGE)",
		ErrTooLarge, bytes, b.cfg.MaxMessage)
}
