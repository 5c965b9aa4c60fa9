package mux_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A node is a Mux on a path in memory, which loses and repeats frames. It records what it receives.
type node struct {
	*mux.Mux
	t        *testing.T
	network  map[uint64]*node
	random   *rand.Rand // the writer's
	received [][]byte
	sent     func() // if not nil, the writer calls it for each Data frame
}

func (n *node) To(link.Peer) mux.Carrier { return n }
func (n *node) MaxFrame() int            { return 1024 }
func (n *node) Close()                   {}
func (n *node) Check(link.Route) error   { return nil }

func (n *node) Send(out *link.Outgoing) {
	if n.sent != nil && out.Kind == frame.Data {
		n.sent()
	}
	for range []int{0, 1, 1, 1, 1, 1, 1, 2}[n.random.IntN(8)] {
		var f frame.Frame
		if err := f.Decode(bytes.Clone(out.Frame)); err != nil {
			n.t.Error(err)
		}
		n.network[out.To.ID].Deliver(&f, out.Mailbox)
	}
}

func (n *node) Receive(_ *mux.Link, _ string, data []byte, _ bool) {
	n.received = append(n.received, data)
}

func (n *node) Lost(*mux.Link, error) {}

func pair(t *testing.T, seed uint64) (a, b *node) {
	network := map[uint64]*node{}
	for _, self := range []link.Peer{{Name: "a", ID: 1}, {Name: "b", ID: 2}} {
		n := &node{t: t, network: network, random: rand.New(rand.NewPCG(seed, self.ID))}
		n.Mux = mux.New(mux.Config{
			Self:      self,
			DeadAfter: time.Minute,
			Logger:    slog.New(slog.DiscardHandler),
			Warn:      func(message string, _ ...any) { t.Error(message) },
			CheckSize: func(int64) error { return nil },
			LossError: func(link.Peer, link.Reason, error) error { return mux.ErrNodeLost },
		})
		network[self.ID] = n
	}
	for _, n := range network {
		n.Start(n)
		t.Cleanup(func() { n.End(link.Closed, mux.ErrClosed) })
		_, err := n.Listen("", n)
		check(t, err)
	}
	return network[1], network[2]
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMessagesArriveOnceAndInOrderOverAnyPath(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			a, b := pair(t, seed)
			random := rand.New(rand.NewPCG(seed, 0))
			var want [][]byte
			for i := range 50 {
				data := bytes.Repeat([]byte{byte(i)}, random.IntN(2*link.Small)>>random.IntN(12))
				check(t, a.Link(b.Self()).Send(t.Context(), link.Route{Mailbox: "box"}, [][]byte{data}))
				want = append(want, data)
			}
			check(t, a.Mux.Close(t.Context()))
			if !slices.EqualFunc(b.received, want, bytes.Equal) {
				t.Errorf("seed %d: the %d messages received differ from the %d sent", seed, len(b.received), len(want))
			}
		})
	}
}

func TestATaskRunsAheadOfLaterMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pair(t, 1)
		var order []string
		check(t, a.Do(func() {
			order = append(order, "task")
			a.sent = func() { order = append(order, "frame") }
		}))
		check(t, a.Link(b.Self()).Post(link.Route{Mailbox: "box"}, nil))
		check(t, a.Mux.Close(t.Context()))
		if got := slices.Compact(order); !slices.Equal(got, []string{"task", "frame"}) {
			t.Errorf("got %q", got)
		}
		if err := a.Do(func() {}); !errors.Is(err, mux.ErrClosed) {
			t.Errorf("after Close, Do returned %v", err)
		}
	})
}
