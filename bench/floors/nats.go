package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/bench/internal/timing"
	"github.com/troupe/troupe/embedded"
)

var le = binary.LittleEndian

// A pair is one of two processes that talk with nothing but Publish and one subscription: no
// acknowledgements, no flow control and no checks. It is a timing.Team.
type pair struct {
	rank  int
	conn  *nats.Conn
	peer  string
	inbox chan *nats.Msg // filled by the connection's reader itself, the shortest path that nats.go has
}

func timeNATS(cases []timing.Case) (err error) {
	rank, err := strconv.Atoi(os.Getenv("TROUPE_NODE"))
	if err != nil || os.Getenv("TROUPE_NODES") != "2" {
		return errors.New("start this with troupe run -nodes 2")
	}
	// A Node serves only to reach the server as a troupe program would, wherever it runs.
	cfg, err := embedded.FromEnv()
	if err != nil {
		return err
	}
	ctx := context.Background()
	node, err := embedded.Start(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close(ctx)) }()

	p := &pair{rank, node.Conn(), fmt.Sprint("floor.", 1-rank), make(chan *nats.Msg, 4*timing.Window)}
	if err := p.meet(); err != nil {
		return err
	}
	for _, c := range cases {
		if err := timing.Measure(p, c, p.step(c)); err != nil {
			return fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return p.conn.Flush()
}

// meet returns once both have subscribed: what is published earlier is lost.
func (p *pair) meet() error {
	if _, err := p.conn.ChanSubscribe(fmt.Sprint("floor.", p.rank), p.inbox); err != nil {
		return err
	}
	if p.rank == 0 {
		return (<-p.inbox).Respond(nil)
	}
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		_, err := p.conn.Request(p.peer, nil, time.Until(deadline))
		if !errors.Is(err, nats.ErrNoResponders) {
			return err
		}
	}
}

func (p *pair) send(data []byte) error { return p.conn.Publish(p.peer, data) }
func (p *pair) receive() []byte        { return (<-p.inbox).Data }

// swap sends and receives at once, which is all that a collective of two needs.
func (p *pair) swap(data []byte) ([]byte, error) {
	if err := p.send(data); err != nil {
		return nil, err
	}
	return p.receive(), nil
}

func (p *pair) Rank() int { return p.rank }
func (p *pair) Size() int { return 2 }

func (p *pair) Barrier() error {
	_, err := p.swap(nil)
	return err
}

func (p *pair) Max(seconds float64) (float64, error) {
	theirs, err := p.swap(le.AppendUint64(nil, math.Float64bits(seconds)))
	if err != nil {
		return 0, err
	}
	return max(seconds, math.Float64frombits(le.Uint64(theirs))), nil
}

// step returns one step of a case. As in the other programs, what arrives ends in the caller's buffer.
func (p *pair) step(c timing.Case) func() error {
	out, in := timing.Touched[byte](c.Bytes), timing.Touched[byte](c.Bytes)
	switch c.Name {
	case "pingpong", "stream":
		answer := in
		if c.Name == "stream" {
			answer = nil
		}
		return func() error { return p.volley(c.Operations, out, in, answer) }
	case "broadcast":
		return func() error { return p.broadcast(out) }
	case "allreduce":
		return func() error { return p.allreduce(out) }
	case "alltoall":
		return func() error {
			theirs, err := p.swap(out)
			copy(in, theirs)
			return err
		}
	case "split":
		colorAndKey := make([]byte, 16)
		return func() error {
			_, err := p.swap(colorAndKey)
			return err
		}
	case "getfence":
		offsets, values := make([]byte, 4*timing.Gets), make([]byte, c.Bytes)
		return func() error { return p.getfence(offsets, values, out, in) }
	default:
		return p.Barrier
	}
}

// volley is n messages from rank 0, and one answer.
func (p *pair) volley(n int, out, in, answer []byte) error {
	if p.rank == 1 {
		for range n {
			copy(in, p.receive())
		}
		return p.send(answer)
	}
	for range n {
		if err := p.send(out); err != nil {
			return err
		}
	}
	copy(in, p.receive())
	return nil
}

func (p *pair) broadcast(buf []byte) error {
	if p.rank == 1 {
		copy(buf, p.receive())
	} else if err := p.send(buf); err != nil {
		return err
	}
	return p.Barrier()
}

func (p *pair) allreduce(buf []byte) error {
	theirs, err := p.swap(buf)
	for i := 0; i+8 <= len(theirs); i += 8 {
		sum := math.Float64frombits(le.Uint64(buf[i:])) + math.Float64frombits(le.Uint64(theirs[i:]))
		le.PutUint64(buf[i:], math.Float64bits(sum))
	}
	return err
}

// getfence swaps lists of offsets, and then the values at them.
func (p *pair) getfence(offsets, values, exposed, in []byte) error {
	for i := range timing.Gets {
		le.PutUint32(offsets[4*i:], uint32(i*7%timing.Gets))
	}
	wanted, err := p.swap(offsets)
	if err != nil {
		return err
	}
	for i := range timing.Gets {
		le.PutUint64(values[8*i:], le.Uint64(exposed[8*le.Uint32(wanted[4*i:]):]))
	}
	theirs, err := p.swap(values)
	copy(in, theirs)
	return err
}
