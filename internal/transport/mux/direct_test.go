package mux_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
	"github.com/troupe/troupe/internal/transport/tcppath"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var noise = func() []byte {
	b := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// A host is a Mux with real direct connections, and a relay in memory. It checks that each sender's
// messages come whole, once and in order.
type host struct {
	*mux.Mux
	t       *testing.T
	hosts   *[]*host
	next    map[string]uint32 // by mailbox, which names the sender
	handler atomic.Bool
	got     atomic.Int64
	arrival park.Signal
}

func (h *host) To(link.Peer) mux.Carrier { return h }
func (h *host) MaxFrame() int            { return link.MaxFrame }
func (h *host) Close()                   {}
func (h *host) Check(link.Route) error   { return nil }
func (h *host) Lost(*mux.Link, error)    {}

func (h *host) Send(out *link.Outgoing) {
	var f frame.Frame
	if err := f.Decode(bytes.Clone(out.Frame)); err != nil {
		h.t.Error(err)
	}
	(*h.hosts)[out.To.ID-1].Deliver(&f, out.Mailbox)
}

func (h *host) Receive(_ *mux.Link, mailbox string, data []byte, recyclable bool) {
	if h.handler.Swap(true) || rankctx.Current() != nil {
		h.t.Error("a handler runs beside another, or in a rank's seat")
	}
	defer h.handler.Store(false)
	if len(data) == 0 {
		return
	}
	i, size := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
	if i != h.next[mailbox] || !bytes.Equal(data[8:], noise[i:][:size]) {
		h.t.Errorf("message %d for %s is damaged, or should be %d", i, mailbox, h.next[mailbox])
	}
	if h.next[mailbox] = i + 1; recyclable {
		frame.Recycle(data)
	}
	h.got.Add(1)
	h.arrival.Fire()
}

func (h *host) send(to *host, mailbox string, i, size int) {
	label := binary.LittleEndian.AppendUint64(nil, uint64(size)<<32|uint64(i))
	data := bytes.Clone(noise[i:][:size])
	if err := h.Link(to.Self()).Send(h.t.Context(), link.Route{Mailbox: mailbox}, [][]byte{label, data}); err != nil {
		h.t.Error(err)
	}
	clear(data) // it is the sender's again
}

// newHosts starts hosts of that many connections each, which speak the versions given, or else the usual ones.
func newHosts(t *testing.T, n, limit int, secure bool, versions ...frame.Versions) []*host {
	hosts := make([]*host, n)
	for i := range hosts {
		h := &host{t: t, hosts: &hosts, next: map[string]uint32{}}
		h.Mux = mux.New(mux.Config{
			Self:      link.Peer{Name: fmt.Sprint("h", i), ID: uint64(i + 1)},
			DeadAfter: time.Minute,
			Logger:    slog.New(slog.DiscardHandler),
			Warn:      func(message string, _ ...any) { t.Error(message) },
			CheckSize: func(int64) error { return nil },
			LossError: func(link.Peer, link.Reason, error) error { return mux.ErrNodeLost },
		})
		if hosts[i] = h; versions != nil {
			h.Speak(versions[i])
		}
	}
	for _, h := range hosts {
		h.Start(h)
		t.Cleanup(func() { h.End(link.Closed, mux.ErrClosed) })
		path, err := tcppath.Listen("127.0.0.1:0", h.Self().ID, tcppath.Relay{Secure: secure})
		check(t, err)
		check(t, h.AllowDirect(path, limit))
		_, err = h.Listen("", h)
		check(t, err)
	}
	return hosts
}

func (h *host) path(to *host) mux.LinkPath { return h.Stats().Paths[to.Self()] }

// busy sends empty messages until ok.
func (h *host) busy(to *host, what string, ok func() bool) {
	h.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting for %s; the path is %+v", what, h.path(to))
		}
		for range 16 {
			check(h.t, h.Link(to.Self()).Post(link.Route{Mailbox: "noise"}, nil))
		}
	}
}

func (h *host) connect(to *host) {
	h.t.Helper()
	h.busy(to, "a direct link", func() bool { return h.path(to).Direct && to.path(h).Direct })
}

func TestConnectionsThatBreakLoseNothing(t *testing.T) {
	const senders, each = 4, 60
	for _, secure := range []bool{false, true} {
		hosts := newHosts(t, 2, 1, secure)
		a, b := hosts[0], hosts[1]
		for round := range testkit.Size(3, 10) {
			a.connect(b)
			var sending sync.WaitGroup
			for s := range senders {
				sending.Go(func() {
					random := rand.New(rand.NewPCG(uint64(round), uint64(s)))
					from, to := hosts[s%2], hosts[1-s%2]
					for i := range each {
						if s == round%senders && i == each/2 {
							go from.Link(to.Self()).Break()
						}
						from.send(to, fmt.Sprint(s), round*each+i, random.IntN(1<<random.IntN(testkit.Size(20, 23))))
						if src := from.Link(to.Self()).Source(); src != nil && random.IntN(2) == 0 {
							src.Begin()
							src.Poll()
							src.End()
						}
					}
				})
			}
			sending.Wait()
			a.busy(b, "the messages", func() bool {
				a.Link(b.Self()).Break()
				return a.got.Load()+b.got.Load() == int64((round+1)*senders*each)
			})
		}
	}
}

func TestTheBusiestLinksGetTheConnections(t *testing.T) {
	hosts := newHosts(t, 3, 1, false)
	hub, light, heavy := hosts[0], hosts[1], hosts[2]
	hub.connect(light)
	hub.send(heavy, "box", 0, 8<<20-1)
	hub.connect(heavy)
	if why := hub.path(light).Reason; !strings.Contains(why, "busier links") {
		t.Errorf("the link that had to make room says %q", why)
	}
	hub.send(light, "box", 0, 100)
	hub.busy(heavy, "the messages", func() bool { return light.got.Load() == 1 && heavy.got.Load() == 1 })
}

func TestALinkSaysThatItsAttemptMustWait(t *testing.T) {
	for crowded, want := range []string{"this node is making too many", "the other node is making too many"} {
		hosts := newHosts(t, 2, 1, false)
		a, b := hosts[0], hosts[1]
		hosts[crowded].UseUpAttempts()
		a.busy(b, "the reason", func() bool { return strings.HasPrefix(a.path(b).Reason, want) })
	}
}

func TestNodesOfTwoVersionsTalkOnBothPaths(t *testing.T) {
	next := frame.Versions{Oldest: frame.Version, Highest: frame.Version + 1}
	hosts := newHosts(t, 3, 2, false, frame.Spoken, next, next)
	for i, want := range []uint8{frame.Version, frame.Version + 1, frame.Version} {
		a, b := hosts[i], hosts[(i+1)%3]
		a.send(b, "box", 0, 100)
		a.connect(b)
		a.send(b, "box", 1, 100_000)
		a.busy(b, "the messages", func() bool { return b.got.Load() == 2 })
		if ab, ba := a.Link(b.Self()).Version(), b.Link(a.Self()).Version(); ab != want || ba != want {
			t.Errorf("%v and %v speak %d and %d, want %d", a.Self(), b.Self(), ab, ba, want)
		}
	}
}

// A taker takes the messages of a host's send.
type taker struct {
	tail  []byte
	taken chan struct{}
}

func (p *taker) Place(_ []byte, size uint64) []byte {
	defer close(p.taken)
	return p.tail[:size-8]
}

func TestAMessageComesWholeToTheHandlerIfItsPlacerRetracts(t *testing.T) {
	hosts := newHosts(t, 2, 1, false)
	a, b := hosts[0], hosts[1]
	a.connect(b)
	l, p := b.Link(a.Self()), &taker{make([]byte, len(noise)), make(chan struct{})}
	resume := a.PauseDelivery() // it hears no acknowledgement, and so cannot finish a message longer than any window
	l.Expect(p)
	a.send(b, "box", 0, len(noise))
	<-p.taken
	l.Retract(p)
	clear(p.tail)
	resume()
	a.busy(b, "the message", func() bool { return b.got.Load() == 1 })
}

// Whether a waiter polls, parks or just leaves, what comes later is still read.
func TestAPolledConnectionGoesBackToItsReader(t *testing.T) {
	hosts := newHosts(t, 2, 1, false)
	a, b := hosts[0], hosts[1]
	a.connect(b)
	src := b.Link(a.Self()).Source()
	if src == nil {
		t.Skipf("waiters do not poll on %s, or in this build", runtime.GOOS)
	}
	seat := rankctx.New("test", 0, 1)
	defer seat.Close()
	seat.Run(t.Context(), func(context.Context) {
		for i := 0; i < 40; i += 2 {
			src.Begin()
			a.send(b, "box", i, 10)
			for b.got.Load() == int64(i) {
				src.Poll()
				runtime.Gosched()
			}
			src.End()
			if rankctx.Current() != seat {
				t.Fatal("polling has lost the goroutine's seat")
			}
			if i%4 == 0 {
				b.Parking()
				b.Unparked()
			}
			a.send(b, "box", i+1, 10)
			a.busy(b, "the reader", func() bool { return b.got.Load() == int64(i+2) })
		}
	})
}
