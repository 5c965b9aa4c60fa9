package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/deploy/natsconn"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

var mostNodes = flag.Int("nodes", 64, "simulate up to this many nodes")

// TestTraffic prints what a node publishes in a job. The nodes and the server are the real ones, but
// the clock is simulated and stands still while any of them works. So no acknowledgement is ever late,
// and the counts are those of hosts that keep up, however small this machine is.
func TestTraffic(t *testing.T) {
	fmt.Print("\n### What a node publishes, on a simulated clock (`growth`)\n\n",
		"The mean and the most, with acknowledgements and heartbeats.\n\n",
		"| nodes | messages to start | KiB to start | messages an allreduce | bytes an allreduce | messages an idle second | bytes an idle second |\n",
		"|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, count := range []int{2, 4, 16, 64, 256, 1024} {
		if count > *mostNodes {
			break
		}
		synctest.Test(t, func(t *testing.T) {
			start, allReduce, idle := simulate(t, count)
			fmt.Printf("| %d | %s |\n", count, strings.Join([]string{
				start.messages.per(1), start.bytes.per(1024),
				allReduce.messages.per(1), allReduce.bytes.per(1),
				idle.messages.per(1), idle.bytes.per(1),
			}, " | "))
			if most := float64(2048 * count); start.bytes.most > most {
				t.Errorf("to start %d nodes, one sent %.0f bytes: want at most %.0f", count, start.bytes.most, most)
			}
			if allReduce.messages.mean > 16 || idle.messages.mean > 32 {
				t.Errorf("%d nodes each send %.1f messages in an allreduce, and %.1f in an idle second", count, allReduce.messages.mean, idle.messages.mean)
			}
		})
	}
}

// acknowledged is long enough for the acknowledgements that wait for data to travel with.
const acknowledged = 50 * time.Millisecond

// simulate runs a job of one rank a node. Its start includes a barrier, which opens the collectives' links.
func simulate(t *testing.T, count int) (start, allReduce, idle reading) {
	systems, meter := startNodes(t, count)
	var (
		started     atomic.Int64
		reduce, end = make(chan struct{}), make(chan struct{})
		wg          sync.WaitGroup
	)
	body := func(ctx context.Context, world *topology.Comm) error {
		if err := collectives.Barrier(ctx, world); err != nil {
			return err
		}
		started.Add(1)
		<-reduce
		_, err := collectives.AllReduce(ctx, world, 1.0, collectives.Sum)
		<-end
		return err
	}
	meter.read()
	for _, system := range systems {
		wg.Go(func() {
			if err := topology.Run(t.Context(), system, count, body, topology.Across("growth", count)); err != nil {
				t.Error(err)
			}
		})
	}
	for started.Load() < int64(count) && !t.Failed() {
		time.Sleep(time.Millisecond)
	}
	start = meter.after(acknowledged)
	close(reduce)
	allReduce = meter.after(acknowledged)
	meter.after(time.Second)
	idle = meter.after(time.Second)
	close(end)
	wg.Wait()
	return start, allReduce, idle
}

func startNodes(t *testing.T, count int) ([]*actor.System, *meter) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, err := natsserver.Start(natsserver.Config{Logger: warnings})
	check(err)
	t.Cleanup(func() { check(server.Close()) })
	systems, m := make([]*actor.System, count), &meter{last: make([]nats.Statistics, count)}
	for i := range count {
		conn, err := natsconn.DialInProcess(t.Context(), server, warnings)
		check(err)
		t.Cleanup(conn.Close)
		m.conns = append(m.conns, conn)
		systems[i], err = actor.Start(t.Context(), conn, natsbus.Config{Node: fmt.Sprintf("n%04d", i), Logger: warnings})
		check(err)
		t.Cleanup(func() { check(systems[i].Shutdown(context.Background())) })
	}
	return systems, m
}

// A meter reads what the nodes have published since it was last read.
type meter struct {
	conns []*nats.Conn
	last  []nats.Statistics
}

type reading struct{ messages, bytes load }

type load struct{ mean, most float64 }

func (m *meter) after(d time.Duration) reading {
	time.Sleep(d)
	return m.read()
}

func (m *meter) read() (r reading) {
	synctest.Wait()
	add := func(l *load, grown uint64) {
		l.mean, l.most = l.mean+float64(grown)/float64(len(m.conns)), max(l.most, float64(grown))
	}
	for i, conn := range m.conns {
		now := conn.Stats()
		add(&r.messages, now.OutMsgs-m.last[i].OutMsgs)
		add(&r.bytes, now.OutBytes-m.last[i].OutBytes)
		m.last[i] = now
	}
	return r
}

func (l load) per(unit float64) string { return fmt.Sprintf("%.1f, %.0f", l.mean/unit, l.most/unit) }
