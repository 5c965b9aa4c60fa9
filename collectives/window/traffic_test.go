package window_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
)

// traffic is what the server has carried for a window. A message of many chunks counts once.
type traffic struct{ messages, large, chunks, bytes int }

// observe runs f with ranks 0 and 1 on one node and ranks 2 and 3 on another, beside a subscriber.
func observe(t *testing.T, f func(r rank[int])) (seen traffic) {
	c := jobtest.NewCluster(t, 2)
	conn := value(nats.Connect(c.URL()))
	defer conn.Close()
	all := value(conn.SubscribeSync(">"))
	must(conn.Flush())
	err := errors.Join(c.RunPlaced(t.Context(), []int{0, 0, 1, 1}, with(1000, func(r rank[int]) {
		for i := range r.local {
			r.local[i] = 1000*r.id + i
		}
		r.barrier()
		f(r)
		must(r.Close(r.ctx))
	}))...)
	if err != nil {
		t.Fatal(err)
	}
	must(conn.Flush())

	type stream struct {
		frame.Assembler
		position uint64
	}
	streams := map[[2]uint64]*stream{}
	for pending, _, _ := all.Pending(); pending > 0; pending-- {
		m := value(all.NextMsgWithContext(t.Context()))
		var f frame.Frame
		if f.Decode(m.Data) != nil || f.Kind != frame.Data {
			continue
		}
		link := [2]uint64{f.Node, f.From}
		if streams[link] == nil {
			streams[link] = new(stream)
		}
		s, end := streams[link], f.Seq+uint64(len(f.Body))
		if end <= s.position {
			continue // sent again
		}
		fresh := f.Body[s.position-f.Seq:]
		s.position = end
		ours := strings.Contains(m.Subject, ".window1.")
		if ours {
			seen.chunks++
			seen.bytes += len(fresh)
		}
		for message, rest, ok := s.Next(fresh); ok; message, rest, ok = s.Next(rest) {
			if ours {
				seen.messages++
			}
			if ours && len(message) > 1000 {
				seen.large++
			}
		}
	}
	return seen
}

func TestManyGetsCostOneRequestAndOneReply(t *testing.T) {
	count := testkit.Size(20_000, 100_000)
	gets := func(r rank[int], n int, target func(i int) int, complete func()) {
		got := make([]int, n)
		for i := range got {
			r.Get(got[i:i+1], target(i), i%1000)
		}
		complete()
		for i, v := range got {
			if v != 1000*target(i)+i%1000 {
				equal(v, 1000*target(i)+i%1000)
			}
		}
	}
	idle := observe(t, rank[int].fence)
	for name, test := range map[string]struct {
		more int // messages than with an empty fence
		f    func(r rank[int])
	}{
		// The request is the fence's own first message.
		"fence": {1, func(r rank[int]) {
			gets(r, count/2*(1-r.id/2), func(i int) int { return 2 + i%2 }, r.fence)
		}},
		"flush": {2, func(r rank[int]) {
			if r.id == 0 {
				gets(r, count, func(int) int { return 3 }, func() { must(r.Flush(r.ctx, 3)) })
			}
			r.fence()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			seen := observe(t, test.f)
			t.Logf("idle %+v, busy %+v", idle, seen)
			if seen.messages != idle.messages+test.more || seen.large != 2 || seen.bytes < 8*count || seen.bytes > 15*count {
				t.Errorf("the server saw %+v, and %+v without the gets", seen, idle)
			}
		})
	}
}

func TestAccessWithinANodeSendsNothing(t *testing.T) {
	idle := observe(t, rank[int].fence)
	seen := observe(t, func(r rank[int]) {
		mate := r.id ^ 1
		must(r.Lock(r.ctx, mate, window.Exclusive))
		r.Put([]int{1}, mate, 0)
		must(r.Unlock(r.ctx, mate))
		value(window.FetchAndOp(r.ctx, r.Window, 1, mate, 1, window.Sum))
		r.Get(make([]int, 1000), mate, 0)
		r.fence()
	})
	if seen.messages != idle.messages || seen.large != 0 {
		t.Errorf("the server saw %+v, and %+v without the accesses", seen, idle)
	}
}
