package natsbus_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

// An exchanger sends burst messages to a peer and waits for one back: the same message if burst is 1,
// else an empty one.
type exchanger func(data []byte)

func answer(data []byte, burst int) []byte {
	if burst > 1 {
		return nil
	}
	return data
}

func overBus(t testing.TB, there, back *nats.Conn, burst int, recycle bool) exchanger {
	a, b := open(t, there, natsbus.Config{}), open(t, back, natsbus.Config{})
	done, seen := make(chan struct{}, 1), 0
	must(a.Listen("", receiver(func(m natsbus.Message) {
		if recycle {
			m.Recycle()
		}
		done <- struct{}{}
	})))
	must(b.Listen("", receiver(func(m natsbus.Message) {
		if seen++; seen%burst == 0 {
			_ = m.Link.Post("job.world.0", answer(m.Data, burst)) // a failure shows as a hang
		}
		if recycle {
			m.Recycle()
		}
	})))
	l := a.Link(b.Self())
	return func(data []byte) {
		for range burst {
			if err := l.Post("job.world.1", data); err != nil {
				t.Fatal(err)
			}
		}
		<-done
	}
}

func overNATS(t testing.TB, there, back *nats.Conn, burst int) exchanger {
	done, seen := make(chan struct{}, 1), 0
	must(there.Subscribe("rank.0", func(*nats.Msg) { done <- struct{}{} }))
	must(back.Subscribe("rank.1", func(m *nats.Msg) {
		if seen++; seen%burst == 0 {
			_ = back.Publish("rank.0", answer(m.Data, burst)) // a failure shows as a hang
		}
	}))
	check(t, there.Flush())
	check(t, back.Flush())
	return func(data []byte) {
		for range burst {
			if err := there.Publish("rank.1", data); err != nil {
				t.Fatal(err)
			}
		}
		<-done
	}
}

// BenchmarkAgainstNATS runs each exchange over a link and over bare nats.go, in turns, through one
// server on loopback. It reports the median time of each, and the median of their ratios.
func BenchmarkAgainstNATS(b *testing.B) {
	for _, c := range []struct {
		name                string
		size, burst, repeat int
		recycle             bool
	}{
		{"pingpong/8B", 8, 1, 100, false},
		{"pingpong/1KiB", 1 << 10, 1, 100, false},
		{"pingpong/64KiB-recycled", 64 << 10, 1, 20, true},
		{"pingpong/1MiB", 1 << 20, 1, 5, false},
		{"pingpong/1MiB-recycled", 1 << 20, 1, 5, true},
		{"stream/8B", 8, 64, 50, false},
		{"stream/1KiB", 1 << 10, 1024, 2, false},
		{"stream/1MiB", 1 << 20, 16, 1, false},
		{"stream/1MiB-recycled", 1 << 20, 16, 1, true},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := natstest.Server(b)
			bus := overBus(b, natstest.Connect(b, s), natstest.Connect(b, s), c.burst, c.recycle)
			bare := overNATS(b, natstest.Connect(b, s), natstest.Connect(b, s), c.burst)
			data := make([]byte, c.size)
			measure := func(x exchanger) float64 {
				start := time.Now()
				for range c.repeat {
					x(data)
				}
				return time.Since(start).Seconds() * 1e6 / float64(c.repeat)
			}
			var ours, theirs, ratios []float64
			for b.Loop() {
				x, y := measure(bus), measure(bare)
				ours, theirs, ratios = append(ours, x), append(theirs, y), append(ratios, x/y)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "µs-bus")
			b.ReportMetric(median(theirs), "µs-nats")
			b.ReportMetric(median(ratios), "bus/nats")
		})
	}
}

func median(xs []float64) float64 {
	slices.Sort(xs)
	return xs[len(xs)/2]
}
