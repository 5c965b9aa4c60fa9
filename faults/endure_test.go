//go:build linux

package faults

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/topology"
)

// These are the faults that a job must not notice.

type steadyArgs struct {
	shape
	Batch, Least int  // messages: of a rank in a step, and of the job in all
	Light        bool // no long vectors
	Large        int  // the bytes of one more message in each step, if not 0
}

// steady sends numbered messages to the next node, with a collective after each batch, until it has
// been told to stop and has sent enough.
func steady(args steadyArgs) error {
	return args.run(func(ctx context.Context, world *topology.Comm) error {
		size := world.Size()
		to, from := (world.Rank()+args.Each)%size, (world.Rank()+size-args.Each)%size
		if world.Rank()%args.Each == 0 {
			go reportPath(ctx, world, to)
		}
		for step, more := 0, true; more; step++ {
			for i := range args.Batch {
				if err := topology.Send(ctx, world, to, 0, step*args.Batch+i); err != nil {
					return err
				}
			}
			if step == 0 && world.Rank()%args.Each == 0 {
				report(event{Kind: "running"})
			}
			for i := range args.Batch {
				if got, _, err := topology.Recv[int](ctx, world, from, 0); err != nil {
					return err
				} else if want := step*args.Batch + i; got != want {
					return fmt.Errorf("%w: message %d came in place of %d", errWrong, got, want)
				}
			}
			if args.Large > 0 {
				if err := passLarge(ctx, world, to, from, step, args.Large); err != nil {
					return err
				}
			}
			if k := calls[step%len(calls)]; !args.Light || !strings.HasPrefix(k.name, "long") {
				if err := k.make(ctx, world); err != nil {
					return err
				}
			}
			sent := (step + 1) * args.Batch * size
			var err error
			if more, err = collectives.AllReduce(ctx, world, sent < args.Least || !wasTold("stop"), collectives.Or); err != nil {
				return err
			}
			if world.Rank() == 0 {
				report(event{Kind: "step", Count: sent})
			}
			time.Sleep(20 * time.Millisecond)
		}
		if status, extra := world.Peek(from, 0); extra {
			return fmt.Errorf("%w: rank %d has a message too many, from %d", errWrong, world.Rank(), status.Source)
		}
		return nil
	})
}

// A trial is a steady job that is about to meet a fault.
type trial struct {
	*round
	args       steadyArgs
	deadAfter  time.Duration
	maxPayload int32
	places     []*host
	nodes      []*process
}

func endure(fault func(*trial)) func(*round) {
	return func(r *round) { r.endure(fault, steadyArgs{Batch: 50, Least: 5000}) }
}

func (r *round) endure(fault func(*trial), args steadyArgs) {
	args.shape = shape{Job: "steady", Nodes: 3 + r.IntN(3), Each: 1 + r.IntN(2)}
	j := &trial{round: r, args: args, deadAfter: 4 * time.Second}
	for i := range args.Nodes {
		j.places = append(j.places, r.addHost(fmt.Sprint("node", i)))
	}
	fault(j)
	tellAll(j.nodes, "stop")
	for !j.nodes[0].over() {
		sent := j.sent()
		j.nodes[0].until("a step", func() bool { return j.sent() > sent || j.nodes[0].over() })
	}
	succeed(j.nodes...)
	if j.sent() < j.args.Least {
		r.Errorf("the job sent %d messages, want %d or more", j.sent(), j.args.Least)
	}
	r.Logf("%d nodes of %d ranks passed %d messages", args.Nodes, args.Each, j.sent())
}

// begin starts the cluster and the job, and returns at some point of its work.
func (j *trial) begin() {
	j.startCluster(j.maxPayload)
	for i, h := range j.places {
		j.args.Node = i
		j.nodes = append(j.nodes, j.startNode(h, i, j.deadAfter, "steady", j.args))
	}
	awaitAll(j.nodes, "running")
	time.Sleep(j.between(0, 300*time.Millisecond))
}

func (j *trial) sent() int {
	steps := j.nodes[0].seen("step")
	if len(steps) == 0 {
		return 0
	}
	return steps[len(steps)-1].Count
}

func (j *trial) anyServer() *natsServer { return j.servers[j.IntN(len(j.servers))] }

func killServer(j *trial) {
	j.begin()
	j.anyServer().kill()
}

// restartServers restarts one server, or all of them at once.
func restartServers(j *trial) {
	j.begin()
	victims := []*natsServer{j.anyServer()}
	if j.IntN(2) == 0 {
		victims = j.servers
	}
	for _, s := range victims {
		s.kill()
	}
	time.Sleep(j.between(0, time.Second))
	for _, s := range victims {
		s.restart()
	}
	for _, s := range victims {
		s.until("its start", func() bool { return strings.Contains(s.output(), "Server is ready") })
	}
	time.Sleep(300 * time.Millisecond) // for the job to run while the routes come back
}

func retireServer(j *trial) {
	j.begin()
	s := j.anyServer()
	s.signal(syscall.SIGUSR2)
	succeed(s.process)
}

// partitionBriefly cuts off a node, or a server with its nodes. A node redials, and is back within a
// second of the network. Servers wait for TCP, which can take as long again as the partition did.
func partitionBriefly(j *trial) {
	if j.IntN(3) == 0 {
		j.deadAfter = 10 * time.Second
	}
	j.begin()
	side, longest := []*host{j.places[j.IntN(len(j.places))]}, j.deadAfter-1200*time.Millisecond
	if j.IntN(3) == 0 {
		server := j.IntN(len(j.servers))
		side, longest = []*host{j.servers[server].host}, j.deadAfter/2
		for i := server; i < len(j.places); i += len(j.servers) {
			side = append(side, j.places[i])
		}
	}
	length := j.between(longest/4, longest)
	j.Logf("%s is cut off for %v, and DeadAfter is %v", side[0].name, length, j.deadAfter)
	j.partition(side...)
	time.Sleep(length)
	j.heal()
}

// loseAndDelay loses 5% of the packets to and from each node, and delays the rest by 50 ms. TCP then
// carries some tens of kilobytes a second, so the job does without its long vectors.
func loseAndDelay(j *trial) {
	for _, h := range j.places {
		h.delay(50 * time.Millisecond)
	}
	j.deadAfter, j.args.Light, j.args.Batch = 10*time.Second, true, 5*j.args.Batch
	j.begin()
	j.lose(5, j.places...)
	time.Sleep(5 * time.Second)
}

func shrinkPayload(j *trial) {
	j.maxPayload, j.args.Least = 4096, max(j.args.Least, len(calls)*j.args.Batch*j.args.Nodes*j.args.Each)
	j.begin()
}

func TestMillionMessagesArriveOnceAndInOrder(t *testing.T) {
	needTime(t)
	for name, fault := range map[string]func(*trial){
		"server-killed": killServer, "server-restarted": restartServers, "lame-duck": retireServer,
		"short-partition": partitionBriefly, "lossy": loseAndDelay, "small-payload": shrinkPayload,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newRound(t, *seed).endure(fault, steadyArgs{Batch: 2500, Least: 1_000_000})
		})
	}
}
