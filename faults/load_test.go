//go:build linux

package faults

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// These are loads that must not be taken for faults.

type loadArgs struct {
	shape
	Compute     time.Duration // by every rank of node 0
	Size, Count int           // of the messages from every other rank to rank 0
}

func load(args loadArgs) error {
	return args.run(func(ctx context.Context, world *topology.Comm) error {
		if err := collectives.Barrier(ctx, world); err != nil {
			return err
		}
		for began := time.Now(); args.Node == 0 && time.Since(began) < args.Compute; {
			computed.Store(spin(1 << 20))
		}
		if world.Rank() == 0 {
			var got []byte
			for range args.Count * (world.Size() - 1) {
				status, err := topology.RecvInto(ctx, world, topology.AnySource, 0, &got)
				if err = expect(err, bytes.Count(got, []byte{byte(status.Source)}) == args.Size); err != nil {
					return err
				}
			}
		} else {
			// bytes.Repeat cannot be preempted, so a collection that starts meanwhile stops the whole process until it returns.
			message, mark := make([]byte, args.Size), byte(world.Rank())
			for i := range message {
				message[i] = mark
			}
			for range args.Count {
				if err := topology.Send(ctx, world, 0, 0, message); err != nil {
					return err
				}
			}
		}
		return collectives.Barrier(ctx, world)
	})
}

var computed atomic.Uint64 // keeps the work from being optimised away

func spin(steps int) (x uint64) {
	for range steps {
		x = x*6364136223846793005 + 1
	}
	return x
}

// bear runs a load on three hosts.
func bear(t *testing.T, deadAfter time.Duration, args loadArgs) {
	r := newRound(t, *seed)
	r.startCluster(0)
	hosts := []*host{r.addHost("a"), r.addHost("b"), r.addHost("c")}
	var nodes []*process
	for i := range args.Nodes {
		args.Job, args.Node = "load", i
		name := fmt.Sprint("node", i)
		nodes = append(nodes, hosts[i%len(hosts)].run(name, append(r.natsEnv(i, deadAfter), nameVariable+"="+name), "load", args))
	}
	succeed(nodes...)
	r.expectNoSlowConsumer()
}

func TestComputingRanksDoNotSilenceTheirNode(t *testing.T) {
	bear(t, 2*time.Second, loadArgs{shape: shape{Nodes: 3, Each: 64}, Compute: 8 * time.Second})
}

func TestGigabyteMessageDoesNotSilenceItsNodes(t *testing.T) {
	needTime(t)
	bear(t, 2*time.Second, loadArgs{shape: shape{Nodes: 2, Each: 1}, Size: 1 << 30, Count: 1})
}

func TestHundredNodesFloodOneWithoutASlowConsumer(t *testing.T) {
	needTime(t)
	bear(t, 10*time.Second, loadArgs{shape: shape{Nodes: 101, Each: 1}, Size: 1 << 20, Count: 8})
}
